"""Metrics of predicted and true values, each (B,) or (B, D)."""

import math

from torch import Tensor

from ensemblekit.builtin.metrics.means import over_rows


def per_value_rmse(values: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    return over_rows((values - targets).square(), weights).sqrt().reshape(-1)


def rmse(values: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    return over_rows((values - targets).square(), weights).mean().sqrt()


def rmsle(values: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    return rmse(values.clamp_min(0).log1p(), targets.where(targets >= 0, math.nan).log1p(), weights)


def mae(values: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    return over_rows((values - targets).abs(), weights).mean()


def r2(values: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    variance = over_rows((targets - over_rows(targets, weights)).square(), weights)
    return (1 - over_rows((values - targets).square(), weights) / variance).mean()
