"""The aggregators' modules. Each maps outputs (N, B, K) to scores (B, C), and `fit` takes held-out rows."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from ensemblekit import Coding, Conv1x1, Criterion

_PENALTIES = (math.inf, 1000.0, 100.0, 10.0, 1.0)
_FOLDS = 3
_ITERATIONS = 200


class Sum(nn.Module):
    def forward(self, outputs: Tensor) -> Tensor:
        return outputs.sum(0)


class GreedyMixture(nn.Module):
    def __init__(self, coding: Coding, rounds: int) -> None:
        super().__init__()
        self._task = coding.task
        self._rounds = rounds
        self.weights = nn.Parameter(torch.full((coding.members,), 1 / coding.members), requires_grad=False)

    def forward(self, outputs: Tensor) -> Tensor:
        return self._task.mean(outputs.detach(), self.weights)

    def fit(self, outputs: Tensor, targets: Tensor, criterion: Criterion) -> None:
        """A metric may leave many mixtures level, and the loss then decides."""

        def error(scores: Tensor) -> tuple[float, float]:
            first = criterion(scores)
            return first, criterion.losses(scores).mean().item() if criterion.metric_error else first

        counts, mixture, least = torch.zeros_like(self.weights), outputs[0], error(self(outputs))
        for size in range(1, self._rounds + 1 if len(outputs) > 1 else 0):
            shares = outputs.new_tensor([1 - 1 / size, 1 / size])
            errors = [error(self._task.mean(torch.stack([mixture, own]), shares)) for own in outputs]
            best = errors.index(min(errors))
            mixture = self._task.mean(torch.stack([mixture, outputs[best]]), shares)
            counts[best] += 1
            if errors[best] < least:
                least = errors[best]
                self.weights.copy_(counts / size)


class Stacker(nn.Module):
    """The plain mean, plus a fitted linear correction."""

    def __init__(self, coding: Coding) -> None:
        super().__init__()
        self.head = Conv1x1().build(coding).requires_grad_(False)

    def forward(self, outputs: Tensor) -> Tensor:
        scores: Tensor = self.head(outputs)
        return scores

    def fit(self, outputs: Tensor, targets: Tensor, criterion: Criterion) -> None:
        start, rows = self(outputs), outputs.transpose(0, 1).flatten(1)
        centre, scale = rows.mean(0), rows.std().clamp_min(1e-6)
        inputs = nn.functional.pad((rows - centre) / scale, (0, 1), value=1.0)
        fold = torch.arange(len(targets), device=targets.device) % _FOLDS

        def held_out_error(penalty: float) -> float:
            scores = torch.empty_like(start)
            for held in (fold == number for number in range(_FOLDS)):
                losses = partial(criterion.losses, places=~held)
                scores[held] = start[held] + inputs[held] @ _correction(inputs[~held], start[~held], losses, penalty)
            return criterion(scores)

        correction = _correction(inputs, start, criterion.losses, min(_PENALTIES, key=held_out_error))
        self.head.get_parameter("weight").add_(correction[:-1].T / scale)
        self.head.get_parameter("bias").add_(correction[-1] - (centre / scale) @ correction[:-1])


def _correction(inputs: Tensor, start: Tensor, losses: Callable[[Tensor], Tensor], penalty: float) -> Tensor:
    """Minimises the summed `losses` of start + inputs @ W plus penalty * |W|^2 / 2, by Nesterov's descent."""
    correction = ahead = inputs.new_zeros(inputs.shape[1], start.shape[1])
    if penalty == math.inf:
        return correction

    def total(weights: Tensor) -> Tensor:
        return losses(start + inputs @ weights).sum() + penalty * weights.square().sum() / 2

    curvature = torch.linalg.matrix_norm(inputs.cpu(), 2).item() ** 2 + penalty
    momentum = 0
    for _ in range(_ITERATIONS):
        with torch.enable_grad():
            value = total(point := ahead.detach().requires_grad_())
            (gradient,) = torch.autograd.grad(value, point)
        candidate, promised = ahead - gradient / curvature, gradient.square().sum() / (2 * curvature)
        if promised < 1e-7 * value.abs():
            break
        if total(candidate) <= value - promised / 2:
            ahead = candidate + momentum / (momentum + 3) * (candidate - correction)
            correction, momentum = candidate, momentum + 1
        else:  # The loss curves more than was supposed.
            curvature *= 2
    return correction
