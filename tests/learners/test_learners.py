import pytest
import torch
from torch import nn

from ensemblekit import Learner, UsageError, component
from ensemblekit.model.builder import build_model
from ensemblekit.runs.evaluation.measuring import count_parameters
from helpers import CATALOG, picture_arrays, tables, trained

CORE = [name for name, plugin, _ in CATALOG.of(Learner).claims() if plugin == "core" and name not in ("run", "module")]
OPTIONS = {"torchvision": {"model": "shufflenet_v2_x0_5"}, "vgg16": {"width": 4}, "timm": {"model": "test_resnet"}}


def member(name, shape, outputs=10, **options):
    return build_model(CATALOG.of(Learner)[name](**options), torch.zeros(2, *shape), outputs, seed=0)


@pytest.mark.parametrize(("shape", "outputs"), [((1, 28, 28), 10), ((4, 9, 13), 1)])
@pytest.mark.parametrize("name", CORE)
def test_every_learner_fits_the_data(name, shape, outputs):
    module = member(name, shape, outputs, **OPTIONS.get(name, {})).train()
    result = module(torch.randn(3, *shape))
    assert result.shape == (3, outputs)
    result.sum().backward()
    assert all(parameter.grad is not None for parameter in module.parameters())


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("lenet", (1, 28, 28), 61_706),
        ("lenet", (3, 32, 32), 62_006),
        ("resnet20", (3, 32, 32), 269_722),
        ("resnet32", (3, 32, 32), 464_154),
        ("resnet18", (3, 32, 32), 11_181_642),
    ],
)
def test_the_architectures_have_their_known_sizes(name, shape, parameters):
    assert count_parameters(member(name, shape)) == parameters


def test_the_small_stem_keeps_the_image_size():
    module = member("resnet18", (1, 28, 28), stem="small")
    assert module.maxpool(module.conv1(torch.zeros(1, 1, 28, 28))).shape == (1, 64, 28, 28)


@pytest.mark.parametrize(
    ("name", "shape", "options", "cause"),
    [("lenet", (5,), {}, "takes images"), ("torchvision", (3, 8, 8), {"model": "resnet81"}, "Did you mean")],
)
def test_a_learner_that_cannot_fit_says_why(name, shape, options, cause):
    with pytest.raises(UsageError, match=cause):
        member(name, shape, **options)


class Viewing(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.conv, self.linear = nn.Conv2d(3, 4, 3), nn.Linear(144, outputs)

    def forward(self, images):
        return self.linear(self.conv(images).view(len(images), -1))


def test_a_module_that_cannot_take_channels_last_still_trains():
    @component
    class Mine(Learner):
        name = "mine"

        def build(self, input_shape, outputs):
            return Viewing(outputs)

    _, state = trained(tables(learner=Mine()), picture_arrays(shape=(8, 8, 3)))
    assert state.history[-1]["validation"]["accuracy"] > 0.9
