"""Metrics of normal distributions, (B, 2) or (B, D, 2) as means and deviations, and of true values (B,) or (B, D)."""

import math

import torch
from torch import Tensor

from ensemblekit.builtin.metrics.means import over_rows

_CENTRAL_90_PERCENT = 1.6448536


def nll(normals: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    distances, deviations = _standardised(normals, targets)
    return over_rows(distances.square() / 2 + deviations.log(), weights).mean() + math.log(2 * math.pi) / 2


def crps(normals: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """In the closed form of Gneiting and Raftery (2007)."""
    distances, deviations = _standardised(normals, targets)
    density = (-distances.square() / 2).exp() / math.sqrt(2 * math.pi)
    scores = deviations * (distances * torch.erf(distances / math.sqrt(2)) + 2 * density - 1 / math.sqrt(math.pi))
    return over_rows(scores, weights).mean()


def coverage(normals: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    return over_rows(_standardised(normals, targets)[0].abs() <= _CENTRAL_90_PERCENT, weights).mean()


def _standardised(normals: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    means, deviations = normals.unbind(-1)
    return (targets - means) / deviations, deviations
