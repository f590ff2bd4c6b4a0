import pytest
import torch
from torch import nn

from ensemblekit.contracts.taps import Taps
from ensemblekit.model.backends.loop import LoopGroup


class InPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (nn.Conv2d(2, 2, 1) for _ in range(3))

    def forward(self, inputs):
        hidden = self.second(self.first(inputs).relu_())
        hidden += inputs
        return self.third(self.third(hidden)).mean((2, 3))

    def features(self, inputs):
        first = self.first(inputs)
        second = self.second(first.relu())
        return [first, second, self.third(second + inputs), self.third(self.third(second + inputs))]


def test_features_are_the_layers_own_outputs_under_in_place_operations_and_reuse():
    members = [InPlace(), InPlace()]
    taps, inputs = Taps(members[0], [()]), torch.randn(4, 2, 3, 3)
    for _ in range(3):
        outputs, features = LoopGroup(members).forward_tapped(inputs[None], taps)
        tapped = [calls for name in taps.names(()) for calls in features[name]]
        torch.testing.assert_close(tapped, list(zip(*(member.features(inputs) for member in members), strict=True)))
        torch.testing.assert_close(outputs[1], members[1](inputs))
    assert not members[0].first._forward_hooks


@pytest.mark.parametrize(("patterns", "names"), [((), ["0", "2"]), (("1",), ["1"]), (("[12]",), ["1", "2"])])
def test_linear_layers_are_tapped_where_there_is_no_convolution(patterns, names):
    member = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2))
    assert Taps(member, [patterns]).names(patterns) == names
