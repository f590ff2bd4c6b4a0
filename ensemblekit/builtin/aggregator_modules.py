"""The built-in aggregators' modules. Each maps outputs (N, B, K) to scores (B, C)."""

import torch
from torch import Tensor, nn

from ensemblekit import Coding, Decoder


class MeanProbability(Decoder):
    def forward(self, outputs: Tensor) -> Tensor:
        return self.log_mean_probability(outputs)


class MeanLogit(Decoder):
    def forward(self, outputs: Tensor) -> Tensor:
        return self.mean_output(outputs)


class LargestScore(Decoder):
    def forward(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(-1).amax(0) if self.coding.matrix is None else self.plain_scores(outputs)


class MajorityVote(Decoder):
    def forward(self, outputs: Tensor) -> Tensor:
        binary = self.coding.kind == "binary"
        evidence = self.mean_output(outputs) if binary else self.log_mean_probability(outputs).exp()
        # Under a quarter of a vote either way, so evidence never outweighs even a split vote.
        return self.votes(outputs) + evidence / (4 * (evidence.abs() + 1))


class Head(Decoder):
    """On outputs of one pixel, a 1x1 convolution is this matrix product."""

    def __init__(self, coding: Coding) -> None:
        super().__init__(coding)
        members, width = coding.members, coding.width
        bias = self.mean_output(torch.zeros(members, 1, width))
        one_at_a_time = torch.eye(members * width).unflatten(1, (members, width)).transpose(0, 1)
        self.weight = nn.Parameter((self.mean_output(one_at_a_time) - bias).T.contiguous())
        self.bias = nn.Parameter(bias[0])

    def forward(self, outputs: Tensor) -> Tensor:
        return nn.functional.linear(outputs.detach().transpose(0, 1).flatten(1), self.weight, self.bias)
