import os
import random

import pytest
import torch

from ensemblekit import Needs
from ensemblekit_endc import ChainLearner
from ensemblekit_endc.groups import KernelGroup, StackedGroup

CPU = torch.device("cpu")
GROUPS = [KernelGroup, StackedGroup]


def make_chains(shape, count=3, **options):
    return [ChainLearner(**options).build(shape, 1) for _ in range(count)]


def outputs_and_gradients(group, inputs, upstream):
    outputs = group.forward(inputs)
    return outputs, torch.autograd.grad(outputs, group.blocks()[0].tensor, upstream)[0]


def assert_matches_autograd(group, inputs, tolerance=1e-4):
    upstream = torch.randint(-2, 3, (len(group.members), inputs.shape[1], group.members[0].outputs)).float()
    expected = torch.stack([chain(inputs[place % len(inputs)]) for place, chain in enumerate(group.members)])
    expected.backward(upstream)
    gradients = torch.stack([torch.cat([p.grad.flatten() for p in chain.parameters()]) for chain in group.members])
    with torch.no_grad():
        predicted = group.forward(inputs)
    found = (predicted, *outputs_and_gradients(group, inputs, upstream))
    for ours, theirs in zip(found, (expected, expected, gradients), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * theirs.abs().max().item())


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("seed", range(40))
def test_groups_match_autograd_on_random_chains(group, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    shape = (draw.choice([1, 2, 3, 7]), draw.choice([1, 2, 3, 8, 13, 28]), draw.choice([1, 2, 5, 12, 19, 32]))
    if seed % 2:
        options = {"width": draw.randint(1, 4), "depth": draw.randint(1, 13)}
    else:
        kinds = ["conv 1", "conv 2", "conv 3", "conv 4", "mix 2", "depthwise", "pool", "overlap_pool", "mean_pool"]
        options = {"layers": (*draw.choices(kinds, k=draw.randint(1, 7)), *["linear 3"] * draw.randint(0, 2), "linear")}
    chains, leak = make_chains(shape, **options), draw.choice([0.0, 0.2])
    for chain in chains:
        chain.leak = leak
        for parameter in chain.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    inputs = torch.randn(draw.choice([1, 3]), draw.choice([1, 5, 16, 17, 40]), *shape)
    assert_matches_autograd(group(chains), inputs)


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("shape", [(1, 8, 8), (2, 7, 10), (1, 1, 9)])
@pytest.mark.parametrize("leak", [0.0, 0.5])
def test_ties_in_pools_and_zeros_in_relus_go_as_in_autograd(group, shape, leak):
    """Small whole numbers make many ties, and every sum exact."""
    torch.manual_seed(0)
    chains = make_chains(shape, layers=("conv 2", "pool", "conv 2", "overlap_pool", "linear"))
    for chain in chains:
        chain.leak = leak
        for parameter in chain.parameters():
            parameter.data = torch.randint(-1, 2, parameter.shape).float()
    assert_matches_autograd(group(chains), torch.randint(0, 2, (1, 20, *shape)).float(), tolerance=0)


@pytest.mark.parametrize("shape", [(11,), (2, 6, 6)])
@pytest.mark.parametrize("own_rows", [False, True])
def test_stacked_chains_may_be_flat_wide_and_have_many_outputs(shape, own_rows):
    torch.manual_seed(0)
    chains = [ChainLearner(width=6, depth=3).build(shape, 4) for _ in range(3)]
    assert_matches_autograd(StackedGroup(chains), torch.randn(3 if own_rows else 1, 9, *shape))


@pytest.mark.usefixtures("two_threads")
def test_the_kernel_gives_the_same_bits_on_any_number_of_threads():
    torch.manual_seed(0)
    group = KernelGroup(make_chains((1, 28, 28), count=5))
    inputs, upstream = torch.randn(1, 70, 1, 28, 28), torch.randn(5, 70, 1)
    results = []
    for count in (1, 2, 3):
        torch.set_num_threads(count)
        results.append(outputs_and_gradients(group, inputs, upstream))
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=0, atol=0)


@pytest.mark.usefixtures("two_threads")
def test_the_kernel_leaves_the_process_as_it_was():
    before = dict(os.environ), torch.get_num_threads()
    group = KernelGroup(make_chains((1, 8, 8)))
    outputs_and_gradients(group, torch.randn(1, 64, 1, 8, 8), torch.ones(3, 64, 1))
    assert (dict(os.environ), torch.get_num_threads()) == before
    assert (torch.full((200_000,), 1e-38) / 100).view(torch.int32).all(), "a thread still flushes denormals"


def test_the_kernel_passes_nan_on_so_that_divergence_is_noticed():
    chains = make_chains((1, 8, 8))
    next(chains[1].parameters()).data.fill_(torch.nan)
    outputs = KernelGroup(chains).forward(torch.randn(1, 4, 1, 8, 8))
    assert outputs.isnan().all(1).flatten().tolist() == [False, True, False]


def test_the_kernel_refuses_inputs_of_another_shape():
    group = KernelGroup(make_chains((1, 8, 8)))
    for shape in (1, 4, 1, 8, 9), (2, 4, 1, 8, 8):
        with pytest.raises(ValueError, match="the networks take"):
            group.forward(torch.zeros(shape))


def test_store_and_load_carry_weights_between_a_group_and_channels_last_members():
    chains = [chain.to(memory_format=torch.channels_last) for chain in make_chains((3, 8, 8))]
    group, inputs = KernelGroup(chains), torch.randn(1, 4, 3, 8, 8)
    group.blocks()[0].tensor.data.add_(0.05)
    group.store()
    torch.testing.assert_close(chains[2](inputs[0]), group.forward(inputs)[2])
    chains[0].load_state_dict(chains[2].state_dict())
    group.load()
    assert torch.equal(*group.forward(inputs)[::2])


@pytest.mark.parametrize(
    ("shape", "options", "needs", "expected"),
    [
        ((3, 8, 8), {"width": 16}, {}, KernelGroup),
        ((3, 8, 8), {"width": 17}, {}, StackedGroup),
        ((9,), {}, {}, StackedGroup),
        ((1, 8, 8), {}, {"input_gradients": True}, StackedGroup),
        ((1, 8, 8), {}, {"device": torch.device("cuda")}, StackedGroup),
        ((1, 8, 8), {}, {"taps": True}, type(None)),
        ((1, 8, 8), {}, {"named_blocks": True}, type(None)),
    ],
)
def test_the_choice_of_group(shape, options, needs, expected):
    chains = make_chains(shape, **options)
    assert type(chains[0].make_group(chains, Needs(**{"device": CPU} | needs))) is expected


def test_chains_of_different_layouts_get_the_plain_loop():
    chains = make_chains((1, 8, 8)) + make_chains((1, 8, 8), width=2)
    assert chains[0].make_group(chains, Needs(device=CPU)) is None
