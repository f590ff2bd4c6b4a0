"""Values that lie so far from all others that they must be mistakes."""

import numpy as np
import torch

from ensemblekit import Rows
from ensemblekit_tables.table import Table

_MOST_NAMED = 5
_TAIL = 20
_ROWS_FOR_MEDIAN = 10_000
_MOST_SHARE = 0.002
_SMALLEST_GAP = 5
_RARITY = 7


def wild_values(values: np.ndarray) -> np.ndarray:
    """Marks the few values that a wide gap parts from the rest, unless the tail is heavy enough to explain the gap.

    Distances from the median are compared as logarithms. In a tail whose mean excess is e (Hill's estimate), a gap of
    7 e above it comes by chance once in a thousand times.
    """
    distances = np.abs(values - np.median(values[:: max(1, len(values) // _ROWS_FOR_MEDIAN)]))
    most = max(2, int(_MOST_SHARE * len(values)))
    farthest = np.sort(distances)[::-1][: most + _TAIL + 1]
    ranked = np.log(farthest[farthest > 0])
    gaps = -np.diff(ranked[: max(0, len(ranked) - _TAIL)])
    for count in np.flatnonzero(gaps > np.log(_SMALLEST_GAP))[::-1] + 1:
        tail, gap = ranked[count : count + _TAIL + 1], gaps[count - 1]
        if gap > _RARITY * (tail[:-1] - tail[-1]).mean():
            return np.asarray(distances > np.exp(ranked[count] + gap / 2))
    return np.zeros(len(values), bool)


def without_wild_targets(rows: Rows, table: Table) -> tuple[Rows, list[str]]:
    columns = rows.targets.reshape(len(rows), -1).T.numpy()
    wild = np.any([wild_values(column) for column in columns], 0)
    if not wild.any():
        return rows, []
    named = [
        f"{table.place(row)} ({max(columns[:, row], key=abs):,.10g})" for row in np.flatnonzero(wild)[:_MOST_NAMED]
    ]
    more = f" and {wild.sum() - len(named):,} more" if wild.sum() > len(named) else ""
    note = (
        f"These targets are so far from all others that their rows are left out: {', '.join(named)}{more}. "
        'If they are no mistakes, set data.wild_targets to "keep".'
    )
    return rows.subset(torch.from_numpy(np.flatnonzero(~wild))), [note]
