"""The columns that weight rows, or decide how they are split."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ensemblekit import Rows, UsageError, number_groups, read_weights
from ensemblekit_tables.dates import find_dates, find_day_first, read_dates
from ensemblekit_tables.dialect import Mark
from ensemblekit_tables.missing import filled_text
from ensemblekit_tables.numbers import as_numbers, read_numbers
from ensemblekit_tables.table import Table, as_text

if TYPE_CHECKING:
    from ensemblekit_tables.source import TableSource


def weights_in(table: Table, name: str, mark: Mark | None) -> Tensor:
    weights = read_numbers(table, name, mark)
    if (wrong := ~(weights >= 0)).any():
        cell = table.describe_cell(name, int(wrong.argmax()))
        raise UsageError(f"{table.source}: the weights in {name!r} must be numbers of 0 or more, but {cell}.")
    return read_weights(weights, len(table), f"the column {name!r}")


def add_groups_and_times(rows: Rows, table: Table, source: TableSource, mark: Mark | None) -> None:
    if source.group:
        labels = as_text(filled_text(table.columns[source.group])).to_numpy(zero_copy_only=False)
        rows.groups = number_groups(labels, len(table))
    if source.time:
        if (dates := find_dates(table.columns[source.time])) is not None:
            day_first = find_day_first(dates) if source.day_first is None else source.day_first
            times = read_dates(table, source.time, day_first, dates)
        elif as_numbers(table.columns[source.time]):
            times = read_numbers(table, source.time, mark)
        else:
            raise UsageError(f"{table.source}: data.time names {source.time!r}, which holds neither dates nor numbers.")
        if (missing := np.isnan(times)).any():
            raise UsageError(
                f"{table.source}: {table.place(int(missing.argmax()))} has no {source.time!r} to split by."
            )
        rows.times = torch.tensor(times)
