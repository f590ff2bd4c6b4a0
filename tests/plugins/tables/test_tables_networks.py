import numpy as np
import pytest
import torch

from ensemblekit import Needs
from ensemblekit_tables.network import TableNetwork
from ensemblekit_tables.pieces import PiecewiseLinear, find_ramps
from ensemblekit_tables.tabm_network import TabMNetwork


def inputs(rows=200):
    """A normal column, one that is mostly 0, a flag, and a category out of 100."""
    draw = np.random.default_rng(0)
    sparse = draw.exponential(size=rows) * (draw.random(rows) < 0.2)
    columns = [draw.normal(size=rows), sparse, draw.integers(2, size=rows), draw.integers(1, 101, rows) / 100]
    return torch.tensor(np.stack(columns, 1), dtype=torch.float32)


def features(bins=8):
    ramps = find_ramps(inputs().numpy(), bins, 0.5)
    module = PiecewiseLinear(4, len(ramps.source))
    module.set_ramps(ramps)
    return module


def network(sparsity=0.01):
    return TableNetwork(features(), [(3, 1, 100)], [16, 8, 3], dropout=0.25, sparsity=sparsity)


def test_ramps_are_centred_and_spread_over_a_sparse_columns_other_values():
    module, x = features(), inputs()
    encoded = module(x)
    assert torch.equal(encoded[:, :4], x)
    assert encoded[:, 4:].mean(0).abs().max() < 1e-5
    counts = module.source[4:].bincount().tolist()
    assert (counts[0], counts[2]) == (8, 0)
    assert counts[1] >= 5
    assert torch.equal(module(x + 100)[0, 4:], module(x + 200)[0, 4:])


def test_stacked_networks_give_the_outputs_and_gradients_of_single_ones():
    torch.manual_seed(0)
    networks, x = [network(), network()], inputs().view(2, 100, 4)
    group = TableNetwork.make_group(networks, Needs(device=torch.device("cpu"), training=True))
    group.seed(7, [0, 1])
    seeds = group.next_seeds()
    group.seed(7, [0, 1])
    stacked = group.forward(x)
    stacked.square().mean((1, 2)).sum().backward()
    for place, single in enumerate(networks):
        torch.manual_seed(seeds[place])
        outputs = single(x[place])
        outputs.square().mean().backward()
        torch.testing.assert_close(stacked[place], outputs)
        for block in group.blocks():
            torch.testing.assert_close(block.tensor.grad[place], single.get_parameter(block.name).grad)


def test_sparsity_adds_the_gradient_of_an_l1_penalty():
    gradients = []
    for sparsity in (0, 0.01):
        torch.manual_seed(0)
        own = network(sparsity)
        own(inputs()).mean().backward()
        gradients.append(own.scale.grad)
    torch.testing.assert_close(gradients[1] - gradients[0], torch.full_like(gradients[0], 3 * 0.01))


def test_tabm_is_the_tabm_packages_model():
    tabm = pytest.importorskip("tabm")
    torch.manual_seed(0)
    theirs = tabm.TabM.make(n_num_features=4, d_out=3, k=5, n_blocks=2, d_block=16, dropout=0.0)
    ours = TabMNetwork(PiecewiseLinear(4, 0), [16, 16], 3, members=5, dropout=0.0)
    assert sum(map(torch.numel, ours.parameters())) == sum(map(torch.numel, theirs.parameters()))
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.normal_(0, 0.5)
        for layer, (block, *_) in zip(ours.layers, theirs.backbone.blocks, strict=True):
            layer.weight.copy_(block.weight.T)
            for own, other in ((layer.before, block.r), (layer.after, block.s), (layer.bias, block.bias)):
                own.copy_(other[:, None])
        ours.head_weight.copy_(theirs.output.weight)
        ours.head_bias.copy_(theirs.output.bias[:, None])
    torch.testing.assert_close(ours(inputs()), theirs(inputs()).transpose(0, 1))
