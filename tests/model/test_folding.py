import pytest
import torch
from torch import nn

from ensemblekit.builtin.learners.resnet import ResNet
from ensemblekit.model.backends.folding import folded
from helpers import same, weights

SHAPE = (3, 8, 8)


class Wired(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
        self.alias, self.way = nn.Sequential(self.conv, self.norm), way

    def forward(self, images):
        return self.way(self, images).flatten(1)


def skipping(module, images):
    hidden = module.conv(images)
    return module.norm(hidden) + hidden


@pytest.mark.parametrize(
    ("make", "norms_left"),
    [
        (lambda: ResNet(3, 4, 1, 2), 0),
        (lambda: Wired(lambda m, x: m.alias(x)), 0),
        (lambda: Wired(skipping), 1),
        (lambda: Wired(lambda m, x: m.norm(m.norm(m.conv(x)))), 1),
        (lambda: Wired(lambda m, x: m.alias(x) * m.conv.bias.sum()), 1),
    ],
)
def test_folding_changes_neither_the_outputs_nor_the_member(make, norms_left):
    torch.manual_seed(0)
    member, images = make(), torch.randn(6, *SHAPE)
    member(3 * images + 1)
    before = weights(member.eval())
    twin = folded(member, SHAPE)
    assert sum(isinstance(layer, nn.BatchNorm2d) for layer in twin.modules()) == norms_left
    torch.testing.assert_close(twin(images), member(images))
    assert same(weights(member), before)
