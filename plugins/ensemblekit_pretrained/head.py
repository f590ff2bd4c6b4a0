"""The new layers on top of a pretrained encoder."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import nn


def make_head(width: int, outputs: int, dropout: float) -> nn.Module:
    """Standardises the features. It starts at zero, so that no random classifier pulls at the pretrained blocks."""
    classifier = nn.Linear(width, outputs)
    nn.init.zeros_(classifier.weight)
    nn.init.zeros_(classifier.bias)
    standardise = nn.BatchNorm1d(width, affine=False)
    return nn.Sequential(OrderedDict(standardise=standardise, dropout=nn.Dropout(dropout), linear=classifier))


def start_at(head: nn.Module, scores: Sequence[float]) -> None:
    """Standardised features have a mean of zero, so only the bias can give the scores theirs."""
    bias = head.get_parameter("linear.bias").detach()
    bias.copy_(bias.new_tensor(scores))
