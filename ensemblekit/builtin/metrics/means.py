"""Means over rows that may have weights."""

from torch import Tensor


def over_rows(values: Tensor, weights: Tensor | None) -> Tensor:
    """From (B, ...) to (...), as float64."""
    values = values.double()
    return values.mean(0) if weights is None else values.movedim(0, -1) @ weights.double() / weights.sum()
