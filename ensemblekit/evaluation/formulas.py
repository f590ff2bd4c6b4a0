"""The metrics' arithmetic, on float64 probabilities (B, C) or values (B,), and targets (B,). Undefined is NaN."""

import math

import torch
from torch import Tensor

CALIBRATION_BINS = 15


def accuracy(probabilities: Tensor, targets: Tensor) -> Tensor:
    return (probabilities.argmax(1) == targets).double().mean()


def per_class_accuracy(probabilities: Tensor, targets: Tensor) -> Tensor:
    right, rows, _ = _class_counts(probabilities, targets)
    return right / rows


def balanced_accuracy(probabilities: Tensor, targets: Tensor) -> Tensor:
    return per_class_accuracy(probabilities, targets).nanmean()


def macro_f1(probabilities: Tensor, targets: Tensor) -> Tensor:
    right, rows, predicted = _class_counts(probabilities, targets)
    return (2 * right / (rows + predicted)).nanmean()


def auc(probabilities: Tensor, targets: Tensor) -> Tensor:
    return torch.stack([binary_auc(column, targets == k) for k, column in enumerate(probabilities.T)]).nanmean()


def binary_auc(scores: Tensor, positive: Tensor) -> Tensor:
    """The chance that a positive row scores above a negative one, with ties as halves. Both arguments are (B,)."""
    negatives, positives = scores[~positive].sort().values, scores[positive]
    below = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
    return below.cpu().double().mean() / (2 * len(negatives))


def nll(probabilities: Tensor, targets: Tensor) -> Tensor:
    return -probabilities.gather(1, targets[:, None]).clamp_min(torch.finfo(torch.float32).tiny).log().mean()


def brier(probabilities: Tensor, targets: Tensor) -> Tensor:
    return (probabilities.square().sum(1) - 2 * probabilities.gather(1, targets[:, None])[:, 0] + 1).mean()


def ece(probabilities: Tensor, targets: Tensor) -> Tensor:
    _, confidence, right = calibration_bins(probabilities, targets)
    return (confidence - right).abs().sum() / len(targets)


def calibration_bins(probabilities: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each bin of confidence: its rows, their summed confidence, and how many of them are right."""
    confidence, predicted = probabilities.max(1)
    bins = (confidence * CALIBRATION_BINS).long().clamp_max(CALIBRATION_BINS - 1)
    weights = (torch.ones_like(confidence), confidence, (predicted == targets).to(confidence.dtype))
    rows, summed, right = (torch.bincount(bins, weight, CALIBRATION_BINS) for weight in weights)
    return rows, summed, right


def rmse(values: Tensor, targets: Tensor) -> Tensor:
    return (values - targets).square().mean().sqrt()


def mae(values: Tensor, targets: Tensor) -> Tensor:
    return (values - targets).abs().mean()


def r2(values: Tensor, targets: Tensor) -> Tensor:
    return 1 - (values - targets).square().mean() / targets.double().var(correction=0)


def disagreement(choices: Tensor) -> Tensor:
    """For each two members, the share of rows on which they choose differently: from (N, B) to (N, N)."""
    return torch.stack([(choices != own).double().mean(1) for own in choices])


def wilson_interval(share: float, rows: int) -> list[float]:
    """The 95% interval of a share that was measured on so many rows."""
    spread = 1.959964**2 / rows
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return [max(0.0, (share + spread / 2 - half) / (1 + spread)), min(1.0, (share + spread / 2 + half) / (1 + spread))]


def _class_counts(probabilities: Tensor, targets: Tensor) -> list[Tensor]:
    """For each class: the rows predicted right, all its rows, and all predictions of it."""
    predicted = probabilities.argmax(1)
    labels = (targets[predicted == targets], targets, predicted)
    return [torch.bincount(part, minlength=probabilities.shape[1]).double() for part in labels]
