"""Formulas that evaluation and plugins share. Undefined is NaN."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ensemblekit.contracts.inputs import precise

# The standard deviations to each side that hold 95% of a normal distribution.
NORMAL_95 = 1.959964


def disagreement(choices: Tensor) -> Tensor:
    """For each two members, the share of rows on which they choose differently: from (N, B) to (N, N)."""
    return torch.stack([(choices != own).double().mean(1) for own in choices])


def wilson_interval(share: float, rows: int) -> list[float]:
    """The 95% interval of a share that was measured on so many rows."""
    spread = NORMAL_95**2 / rows
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return [max(0.0, (share + spread / 2 - half) / (1 + spread)), min(1.0, (share + spread / 2 + half) / (1 + spread))]


def binary_auc(scores: Tensor, positive: Tensor, weights: Tensor | None = None) -> Tensor:
    """The chance that a positive row scores above a negative one, with ties as halves. All arguments are (B,)."""
    scores, positive = scores.cpu(), positive.cpu()
    weights = precise(torch.ones(len(scores)) if weights is None else weights)
    negatives, order = scores[~positive].sort()
    up_to = functional.pad(weights[~positive][order].cumsum(0), (1, 0))
    below, not_above = (up_to[torch.searchsorted(negatives, scores[positive], right=right)] for right in (False, True))
    return (below + not_above) @ weights[positive] / (2 * up_to[-1] * weights[positive].sum())


def threshold_counts(scores: Tensor, positive: Tensor) -> tuple[Tensor, Tensor]:
    """For each of the different `scores` (B,), the highest first: the positive rows that reach it, and the others."""
    ranked, order = scores.sort(descending=True)
    reached = ranked.unique_consecutive(return_counts=True)[1].cumsum(0)
    true = positive[order].double().cumsum(0)[reached - 1]
    return true, reached - true
