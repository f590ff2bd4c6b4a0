"""Targets of several columns, which are matched by name."""

from collections.abc import Sequence

from torch import Tensor

from ensemblekit.contracts.errors import UsageError


def numbered(count: int) -> tuple[str, ...]:
    """The names of columns that came without any."""
    return tuple(map(str, range(count)))


def match_columns(ours: Sequence[str], theirs: Sequence[str]) -> list[int]:
    """For each of their columns, its place among ours, or -1. One column, or unnamed ones, go by position."""
    if len(ours) == len(theirs) and (len(ours) == 1 or numbered(len(ours)) in (ours, theirs)):
        return list(range(len(ours)))
    return [ours.index(name) if name in ours else -1 for name in theirs]


def adopt_columns(ours: Sequence[str], places: list[int], targets: Tensor) -> Tensor:
    """Targets (B, their columns) in the order of our columns."""
    if missing := [name for place, name in enumerate(ours) if place not in places]:
        raise UsageError(f"the data lacks targets that the model has: {', '.join(missing[:10])}.")
    order = [places.index(place) for place in range(len(ours))]
    return targets.reshape(len(targets), len(places))[:, order].squeeze(1)
