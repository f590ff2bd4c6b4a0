"""Temperatures (Guo, Pleiss, Sun and Weinberger, 2017) and decision thresholds, from held-out rows."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_THRESHOLDS_TRIED = 41


def find_temperature(slope: Callable[[float], Tensor]) -> float:
    """The T between 0.001 and 1000 at which `slope`, that of a loss which is convex in 1 / T, is 0."""
    low, high = math.log(1e-3), math.log(1e3)
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if slope(math.exp(middle)) > 0 else (low, middle)
    return math.exp((low + high) / 2)


def doubt(rows: int) -> float:
    """As in Platt scaling, targets are softened by one row's worth. Rows that are all right would drive T to 0."""
    return 1 / (rows + 2)


def find_shift(log_odds: Tensor, positive: Tensor, error: Callable[[float], float]) -> float:
    """The shift of one class's log-odds (R,) with the least error. Of equally good ones, the smallest."""
    finite = log_odds[log_odds.isfinite()]
    if not positive.any() or not len(finite):
        return 0.0
    # Thresholds are tried where the class's own rows lie, and where all rows do.
    shares = torch.linspace(0, 1, _THRESHOLDS_TRIED, dtype=finite.dtype)
    thresholds = [rows.sort().values[(shares * (len(rows) - 1)).long()] for rows in (log_odds[positive], finite)]
    shifts = (1e-4 - torch.cat(thresholds)).nan_to_num(0.0, 0.0, 0.0).unique().tolist()
    return min(sorted([0.0, *shifts], key=abs), key=error)
