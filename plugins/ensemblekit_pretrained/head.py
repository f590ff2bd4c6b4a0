"""The new layers on top of a pretrained encoder."""

from torch import nn


def make_head(width: int, outputs: int, dropout: float) -> nn.Module:
    """Standardises the features. It starts at zero, so that no random classifier pulls at the pretrained blocks."""
    classifier = nn.Linear(width, outputs)
    nn.init.zeros_(classifier.weight)
    nn.init.zeros_(classifier.bias)
    return nn.Sequential(nn.BatchNorm1d(width, affine=False), nn.Dropout(dropout), classifier)
