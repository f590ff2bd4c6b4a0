"""TabM (Gorishniy et al., 2025): k multilayer perceptrons that share their weight matrices, as in BatchEnsemble."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ensemblekit_tables.pieces import PiecewiseLinear


class SharedLinear(nn.Module):
    """One matrix for all members. Each has its own scales before and after it, and its own bias.

    From (k or 1, B, inputs) to (k, B, outputs).
    """

    def __init__(self, inputs: int, outputs: int, members: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(inputs, outputs).uniform_(-bound, bound))
        self.before = nn.Parameter(torch.ones(members, 1, inputs))
        self.after = nn.Parameter(torch.ones(members, 1, outputs))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound).repeat(members, 1, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.addcmul(self.bias, (inputs * self.before) @ self.weight, self.after)


class TabMNetwork(nn.Module):
    """From (B, F) to (k, B, outputs). At first the members differ only in their inputs' scales and in their heads."""

    def __init__(
        self, features: PiecewiseLinear, hidden: Sequence[int], outputs: int, members: int, dropout: float
    ) -> None:
        super().__init__()
        self.features = features
        sizes = [features.features, *hidden]
        layers = [SharedLinear(inputs, width, members) for inputs, width in zip(sizes, hidden, strict=False)]
        self.layers = nn.ModuleList(layers)
        self.dropout = nn.Dropout(dropout)
        bound = hidden[-1] ** -0.5
        self.head_weight = nn.Parameter(torch.empty(members, hidden[-1], outputs).uniform_(-bound, bound))
        self.head_bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))
        self.draw_input_scales()

    @torch.no_grad()
    def draw_input_scales(self) -> None:
        """An input and its ramps start with one scale, drawn for each member."""
        before = self.get_parameter("layers.0.before")
        before.copy_(torch.randn(len(before), 1, self.features.inputs)[..., self.features.source])

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.features(inputs.flatten(1))[None]
        for layer in self.layers:
            hidden = self.dropout(layer(hidden).relu())
        return torch.baddbmm(self.head_bias, hidden, self.head_weight)
