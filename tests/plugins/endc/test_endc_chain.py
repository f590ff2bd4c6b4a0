import pytest
import torch
from torch import nn

from ensemblekit import UsageError
from ensemblekit_endc import ChainLearner


def published_chain(channels, width, strides):
    layers, strides = [], iter(strides)
    for number in range(1, 14):
        layers += [nn.Conv2d(channels, channels := width if number < 13 else 1, 3, padding=1), nn.ReLU()]
        if number in (2, 4, 7, 10, 13):
            layers.append(nn.MaxPool2d(2, next(strides)))
    return nn.Sequential(*layers, nn.Flatten())


@pytest.mark.parametrize(
    ("shape", "width", "strides", "parameters"),
    [((1, 28, 28), 1, (2, 2, 1, 2, 2), 130), ((3, 32, 32), 2, (2, 2, 2, 2, 2), 493)],
)
def test_the_default_chain_is_the_papers_before_its_last_relu(shape, width, strides, parameters):
    torch.manual_seed(0)
    chain, published = ChainLearner().build(shape, 1), published_chain(shape[0], width, strides)
    images = torch.randn(64, *shape)
    with torch.no_grad():
        list(chain.parameters())[-1].sub_(chain(images).median())
    published.load_state_dict(dict(zip(published.state_dict(), chain.parameters(), strict=True)))

    assert sum(parameter.numel() for parameter in chain.parameters()) == parameters
    assert chain(images).min() < 0 < chain(images).max()
    torch.testing.assert_close(chain(images).relu(), published(images))


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 8, 8), (3, 5, 64), (2, 63, 17), (1, 1, 200), (7,), (4, 6)])
@pytest.mark.parametrize("depth", [1, 4, 13])
def test_any_input_size_and_depth_gives_the_outputs_asked_for(shape, depth):
    chain = ChainLearner(width=3, depth=depth).build(shape, 5)
    assert chain(torch.zeros(2, *shape)).shape == (2, 5)
    assert sum(isinstance(layer, nn.Conv2d | nn.Linear) for layer in chain.layers) == depth


def test_new_chains_are_alive():
    torch.manual_seed(0)
    images = torch.randn(8, 1, 28, 28)
    assert all(ChainLearner().build((1, 28, 28), 1)(images).std() > 0 for _ in range(50))


def test_the_leak_acts_in_train_mode_only():
    torch.manual_seed(0)
    chain, images = ChainLearner().build((1, 8, 8), 1), torch.randn(4, 1, 8, 8)
    plain = chain(images)
    chain.leak = 0.5
    assert not torch.equal(chain(images), plain)
    assert torch.equal(chain.eval()(images), plain)
    chain.leak = 2.0
    with pytest.raises(UsageError, match="from 0 to 1"):
        chain(images)


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"layers": ("conv two",)}, (1, 8, 8), "layers has 'conv two'. Allowed: conv WIDTH"),
        ({"layers": ("conv 0",)}, (1, 8, 8), "layers has 'conv 0'"),
        ({"layers": ("pool",)}, (1, 8, 8), "needs a layer with weights"),
        ({"layers": ("linear 2", "pool")}, (1, 8, 8), "after a linear layer"),
        ({"layers": ("linear",), "width": 2}, (1, 8, 8), "either it or them"),
        ({"layers": ("conv", "pool")}, (1, 8, 8), r"into \(1, 4, 4\)"),
        ({"layers": ("conv", "linear")}, (9,), "conv takes images"),
    ],
)
def test_a_layout_that_cannot_work_is_refused_with_the_reason(options, shape, message):
    with pytest.raises(ValueError, match=message):
        ChainLearner(**options).build(shape, 1)
