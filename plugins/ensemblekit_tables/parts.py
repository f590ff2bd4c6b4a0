"""The training, validation and test tables, each with the rows that have a target."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from ensemblekit import UsageError
from ensemblekit_tables.dialect import Dialect
from ensemblekit_tables.numbers import NumberColumn, as_numbers
from ensemblekit_tables.reading import read_table
from ensemblekit_tables.table import MissingColumnsError, Table
from ensemblekit_tables.targets import has_label

_NAME_THE_TARGET = "which column to predict: --set data.target=COLUMN in a command, or y in Python."


@attrs.frozen(kw_only=True)
class Part:
    """`table` has the rows of `whole` that are numbered in `kept`. `y` are their labels, if those were given apart.

    numbers: the target columns of `table` that hold numbers.
    """

    whole: Table
    table: Table
    kept: np.ndarray
    numbers: dict[str, NumberColumn]
    y: Any = None


def read_part(x: Any, y: Any, targets: Sequence[str], wanted: Sequence[str], dialect: Dialect) -> Part:
    if y is None and not targets:
        raise UsageError(f"say {_NAME_THE_TARGET}")
    targets = targets if y is None else ()
    try:
        whole = read_table(x, [*targets, *wanted], dialect)
    except MissingColumnsError as error:
        if error.names[0] in targets:
            raise UsageError(f"{error} Say {_NAME_THE_TARGET}") from None
        raise
    if not len(whole):
        raise UsageError(f"{whole.source} has no rows.")
    table, numbers = whole, _numbers_among(whole, targets)
    labelled = np.ones(len(whole), bool)
    for name in targets:
        labelled &= has_label(whole.columns[name], numbers.get(name))
        if not labelled.any():
            raise UsageError(f"{whole.source}: the column {name!r} is empty.")
    kept = np.flatnonzero(labelled)
    if len(kept) < len(whole):
        table = whole.take(kept)
        numbers = _numbers_among(table, targets)
    return Part(whole=whole, table=table, kept=kept, numbers=numbers, y=y)


def _numbers_among(table: Table, names: Sequence[str]) -> dict[str, NumberColumn]:
    return {name: numbers for name in names if (numbers := as_numbers(table.columns[name]))}
