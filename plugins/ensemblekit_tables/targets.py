"""The columns that are predicted."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemblekit import TaskKind, UsageError
from ensemblekit_tables.dialect import Mark
from ensemblekit_tables.numbers import NumberColumn, read_numbers
from ensemblekit_tables.table import Table, as_mask, as_text, distinct, is_text

LabelType = Literal["numbers", "booleans", "text"]

_FEWEST_SUMMED = 10


def has_label(column: pa.Array, numbers: NumberColumn | None) -> np.ndarray:
    """Among numbers, a word such as NA means that there is none. Among text it is a class."""
    if numbers is not None:
        return numbers.filled(".")
    return as_mask(pc.not_equal(as_text(column), ""))


def label_type(column: pa.Array, numbers: NumberColumn | None, mark: Mark, task: TaskKind | None) -> LabelType:
    if task not in (None, "classification", "multilabel"):
        return "numbers"
    if numbers is None:
        return "booleans" if set(_lowered(distinct(column)[0]).to_pylist()) <= {"true", "false"} else "text"
    values = numbers.values(mark)
    if task is None and (values != values.round()).any():
        return "numbers"
    if is_text(column) and _are_codes(as_text(distinct(column)[0]), mark, task):
        return "text"
    return "numbers"


def read_labels(table: Table, name: str, kind: LabelType, mark: Mark | None, read: NumberColumn | None) -> np.ndarray:
    column = table.columns[name]
    if kind == "numbers":
        if pa.types.is_integer(column.type):
            return np.asarray(column.to_numpy())
        remedy = "Mend it." if read else "To predict its words as classes, leave data.task out."
        numbers = read_numbers(table, name, mark, read, remedy)
        whole = (numbers == numbers.round()).all() and np.abs(numbers).max() < 2**53
        return numbers.astype(np.int64) if whole else numbers
    cells, places = distinct(column)
    if kind == "text":
        return np.asarray(np.array(pc.utf8_normalize(as_text(cells), "NFC").to_pylist())[places])
    lowered = np.array(_lowered(cells).to_pylist())
    if (odd := ~np.isin(lowered, ("true", "false"))[places]).any():
        raise UsageError(
            f"{table.source}: {name!r} is true or false, but {table.describe_cell(name, int(odd.argmax()))}."
        )
    return np.asarray((lowered == "true")[places])


def refuse_total_row(table: Table, name: str, values: np.ndarray) -> None:
    if values.dtype.kind not in "if" or len(values) <= _FEWEST_SUMMED:
        return
    last, others = values[-1], values[:-1]
    if abs(last) > np.abs(others).max() and np.isclose(last, others.sum(), rtol=1e-4):
        raise UsageError(
            f"{table.source}: the last row's {name!r} is the sum of the others. Remove that row of totals."
        )


def _lowered(column: pa.Array) -> pa.Array:
    return pc.utf8_lower(as_text(column))


def _are_codes(cells: pa.Array, mark: Mark, task: TaskKind | None) -> bool:
    """Whether reading these labels as numbers would lose something: 007, 17 digits, or the classes 1.1 and 1.10."""
    if pc.match_substring_regex(cells, r"^(0\d+|\d{16,})$").true_count:
        return True
    return task is not None and bool(pc.match_substring_regex(cells, rf"\{mark}\d*[1-9]0+$").true_count)
