"""Metrics of each label's probability (B, C) and of targets that are 0 or 1 (B, C). Undefined is NaN."""

import torch
from torch import Tensor

from ensemblekit import binary_auc
from ensemblekit.builtin.metrics.means import over_rows


def per_label_f1(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    hits, claims = _f1_parts(probabilities, targets, weights)
    return hits / claims


def macro_f1(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    return per_label_f1(probabilities, targets, weights).nanmean()


def micro_f1(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    hits, claims = _f1_parts(probabilities, targets, weights)
    return hits.sum() / claims.sum()


def label_accuracy(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    return over_rows((probabilities > 0.5) == targets, weights).mean()


def exact_match(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    return over_rows(((probabilities > 0.5) == targets).all(1), weights)


def auc(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    labels = zip(probabilities.T, targets.T, strict=True)
    return torch.stack([binary_auc(scores, truth > 0, weights) for scores, truth in labels]).nanmean()


def average_precision(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    each = torch.ones(len(targets)).double() if weights is None else weights.double()
    areas = []
    for scores, truth in zip(probabilities.T, targets.T, strict=True):
        # Rows of one score pass the threshold together.
        _, level = (-scores).unique(return_inverse=True)
        hits, rows = torch.bincount(level, each * truth), torch.bincount(level, each)
        areas.append((hits * hits.cumsum(0) / rows.cumsum(0)).nansum() / hits.sum())
    return torch.stack(areas).nanmean()


def nll(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    of_truth = torch.where(targets > 0, probabilities, 1 - probabilities)
    return over_rows(-of_truth.clamp_min(torch.finfo(torch.float32).eps / 4).log(), weights).mean()


def _f1_parts(probabilities: Tensor, targets: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    chosen = probabilities > 0.5
    return over_rows(2 * chosen * targets, weights), over_rows(chosen + targets, weights)
