"""The built-in aggregators' modules. Each maps outputs (N, B, K) to scores (B, C)."""

import torch
from torch import Tensor, nn

from ensemblekit.decompositions.decoder import Decoder
from ensemblekit.task import Coding


class MeanProbability(Decoder):
    def forward(self, outputs: Tensor) -> Tensor:
        return self.log_mean_probability(outputs)


class MeanLogit(Decoder):
    def forward(self, outputs: Tensor) -> Tensor:
        return self.mean_output(outputs)


class LargestScore(Decoder):
    def __init__(self, coding: Coding) -> None:
        super().__init__(coding)
        self._one_vs_all = torch.equal(self.matrix, 2 * torch.eye(coding.members) - 1)

    def forward(self, outputs: Tensor) -> Tensor:
        if self.coding.kind == "logits":
            return outputs.log_softmax(-1).amax(0)
        # One-vs-all's mean margins rank classes as its own members' do, but adding the others in would round.
        return self.margins(outputs).T if self._one_vs_all else self.mean_output(outputs)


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
