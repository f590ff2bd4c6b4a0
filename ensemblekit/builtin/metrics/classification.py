"""Metrics of probabilities (B, C) and class numbers (B,). Undefined is NaN."""

import torch
from torch import Tensor

from ensemblekit import binary_auc
from ensemblekit.builtin.metrics.means import over_rows

CALIBRATION_BINS = 15


def accuracy(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    return over_rows(probabilities.argmax(1) == targets, weights)


def per_class_accuracy(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    right, rows, _ = _class_counts(probabilities, targets, weights)
    return right / rows


def balanced_accuracy(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    return per_class_accuracy(probabilities, targets, weights).nanmean()


def macro_f1(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    right, rows, predicted = _class_counts(probabilities, targets, weights)
    return (2 * right / (rows + predicted)).nanmean()


def auc(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    present = targets.unique().tolist()
    return torch.stack([binary_auc(probabilities[:, k], targets == k, weights) for k in present]).nanmean()


def nll(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    return over_rows(-_of_truth(probabilities, targets).clamp_min(torch.finfo(torch.float32).tiny).log(), weights)


def brier(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    squares = torch.linalg.vector_norm(probabilities, dim=1).square()
    return over_rows(squares - 2 * _of_truth(probabilities, targets) + 1, weights)


def ece(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    rows, confidence, right = calibration_bins(probabilities, targets, weights)
    return (confidence - right).abs().sum() / rows.sum()


def calibration_bins(probabilities: Tensor, targets: Tensor, weights: Tensor | None = None) -> list[Tensor]:
    """For each bin of confidence: its rows, their summed confidence, and how many of them are right."""
    confidence, predicted = probabilities.max(1)
    bins = (confidence * CALIBRATION_BINS).long().clamp_max(CALIBRATION_BINS - 1)
    each = torch.ones_like(confidence) if weights is None else weights.to(confidence)
    return [torch.bincount(bins, each * own, CALIBRATION_BINS) for own in (1, confidence, predicted == targets)]


def _of_truth(probabilities: Tensor, targets: Tensor) -> Tensor:
    return probabilities.gather(1, targets[:, None])[:, 0]


def _class_counts(probabilities: Tensor, targets: Tensor, weights: Tensor | None) -> list[Tensor]:
    """For each class: the rows predicted right, all its rows, and all predictions of it."""
    predicted = probabilities.argmax(1)
    each = torch.ones(len(targets)).double() if weights is None else weights.double()
    counted = ((targets, each * (predicted == targets)), (targets, each), (predicted, each))
    return [torch.bincount(labels, own, probabilities.shape[1]) for labels, own in counted]
