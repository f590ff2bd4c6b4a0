"""The aggregators' modules. Each maps outputs (N, B, K) to scores (B, C); `fit` takes outputs and targets (B,)."""

import math

import torch
from torch import Tensor, nn

from ensemblekit import Coding, Conv1x1

_PENALTIES = (math.inf, 1000.0, 100.0, 10.0, 1.0)
_FOLDS = 3
_ITERATIONS = 200


class Sum(nn.Module):
    def forward(self, outputs: Tensor) -> Tensor:
        return outputs.sum(0)


class GreedyMixture(nn.Module):
    def __init__(self, coding: Coding, rounds: int) -> None:
        super().__init__()
        self._classifies = coding.kind == "logits"
        self._rounds = rounds
        self.weights = nn.Parameter(torch.full((coding.members,), 1 / coding.members), requires_grad=False)

    def forward(self, outputs: Tensor) -> Tensor:
        weights, outputs = self.weights[:, None, None], outputs.detach()
        return (
            (outputs.log_softmax(-1) + weights.log()).logsumexp(0) if self._classifies else (outputs * weights).sum(0)
        )

    def fit(self, outputs: Tensor, targets: Tensor) -> None:
        if self._classifies:
            answers = outputs.softmax(-1)[:, torch.arange(len(targets)), targets]
        else:
            answers = outputs[..., 0] - targets

        def losses(mixtures: Tensor) -> Tensor:
            return (-mixtures.clamp_min(1e-12).log() if self._classifies else mixtures.square()).mean(-1)

        counts, least = torch.zeros_like(self.weights), losses(answers.mean(0))
        for size in range(1, self._rounds + 1):
            loss, member = losses((counts @ answers + answers) / size).min(0)
            counts[member] += 1
            if loss < least:
                least = loss
                self.weights.copy_(counts / size)


class Stacker(nn.Module):
    """The plain mean, plus a fitted linear correction."""

    def __init__(self, coding: Coding) -> None:
        super().__init__()
        self._classifies = coding.kind != "values"
        self.head = Conv1x1().build(coding).requires_grad_(False)

    def forward(self, outputs: Tensor) -> Tensor:
        scores: Tensor = self.head(outputs)
        return scores

    def fit(self, outputs: Tensor, targets: Tensor) -> None:
        start, rows = self(outputs), outputs.transpose(0, 1).flatten(1)
        centre, scale = rows.mean(0), rows.std().clamp_min(1e-6)
        inputs = nn.functional.pad((rows - centre) / scale, (0, 1), value=1.0)
        wanted = nn.functional.one_hot(targets, start.shape[1]).to(start) if self._classifies else targets[:, None]
        fold = torch.arange(len(targets), device=targets.device) % _FOLDS

        def held_out_loss(penalty: float) -> float:
            scores = torch.empty_like(start)
            for held in (fold == number for number in range(_FOLDS)):
                correction = self._correction(inputs[~held], start[~held], wanted[~held], penalty)
                scores[held] = start[held] + inputs[held] @ correction
            return (nn.functional.cross_entropy if self._classifies else nn.functional.mse_loss)(scores, wanted).item()

        correction = self._correction(inputs, start, wanted, min(_PENALTIES, key=held_out_loss))
        self.head.get_parameter("weight").add_(correction[:-1].T / scale)
        self.head.get_parameter("bias").add_(correction[-1] - (centre / scale) @ correction[:-1])

    def _correction(self, inputs: Tensor, start: Tensor, wanted: Tensor, penalty: float) -> Tensor:
        """Minimises the summed loss of start + inputs @ W plus penalty * |W|^2 / 2, by Nesterov's descent."""
        correction = ahead = inputs.new_zeros(inputs.shape[1], start.shape[1])
        if penalty == math.inf:
            return correction
        curvature = torch.linalg.matrix_norm(inputs.cpu(), 2).item() ** 2 + penalty
        for iteration in range(_ITERATIONS):
            scores = start + inputs @ ahead
            gradient = inputs.T @ ((scores.softmax(1) if self._classifies else scores) - wanted) + penalty * ahead
            previous, correction = correction, ahead - gradient / curvature
            ahead = correction + iteration / (iteration + 3) * (correction - previous)
        return correction
