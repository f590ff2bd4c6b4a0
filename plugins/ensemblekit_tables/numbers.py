"""Numbers as people write them in tables."""

import math
import re
from collections.abc import Collection

import numpy as np

from ensemblekit import UsageError
from ensemblekit_tables.table_files import Cells

# These mean "no value" only in a column of numbers; elsewhere they are categories like any other.
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "–", "—", "."})  # noqa: RUF001
_DRESSING = re.compile(r"[\s$€£¥₹'’]")  # noqa: RUF001
_FORMS = {
    mark: re.compile(rf"[+-]?(([1-9]\d{{0,2}}(\{other}\d{{3}})+|\d+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?")
    for mark, other in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def read_number(cell: str, mark: str) -> float | None:
    """`mark` is the decimal mark. None if the cell is no such number."""
    if _FORMS[mark].fullmatch(cell):
        return float(cell.replace("," if mark == "." else ".", "").replace(",", "."))
    bare = _DRESSING.sub("", cell).replace("\N{MINUS SIGN}", "-")
    if bare.endswith("%") and (share := read_number(bare[:-1], mark)) is not None:
        return share / 100
    if bare.startswith("(") and bare.endswith(")"):
        bare = f"-{bare[1:-1]}"
    return read_number(bare, mark) if bare != cell else None


def looks_numeric(cells: Collection[str]) -> bool:
    """Whether most filled cells are numbers. The others are then mistakes to report, not a reason for categories."""
    filled = [cell for cell in list(cells)[:: max(1, len(cells) // 5000)] if not is_missing(cell)]
    return 2 * sum(any(read_number(cell, mark) is not None for mark in _FORMS) for cell in filled) > len(filled)


def find_decimal_mark(cells: Cells, names: Collection[str]) -> str:
    """The first of these columns' cells that fits only one mark decides for the file."""
    if cells.decimal:
        return cells.decimal
    doubt = None
    for name in names:
        for cell in cells.columns[name]:
            if "." in cell or "," in cell:
                dot, comma = read_number(cell, "."), read_number(cell, ",")
                if (dot is None) != (comma is None):
                    return "," if dot is None else "."
                if dot != comma and (cells.likely_decimal is None or "," in cell):
                    doubt = doubt or (name, cell)
    if doubt:
        raise UsageError(
            f"{cells.source}: {doubt[1]!r} in the column {doubt[0]!r} could have a decimal mark or a thousands "
            'separator. Set data.decimal to "." or ",".'
        )
    return "."


def read_numbers(cells: Cells, name: str, mark: str) -> np.ndarray:
    """One column as float64, with NaN where a cell is missing."""
    column, values = cells.columns[name], {}
    if (plain := _plain_numbers(column, mark)) is not None:
        return plain
    for cell in dict.fromkeys(column):
        value = math.nan if is_missing(cell) else read_number(cell, mark)
        if value is None or math.isinf(value):
            raise UsageError(
                f"{cells.source}: the column {name!r} holds numbers with the decimal mark {mark!r}, but row "
                f"{cells.row_numbers[column.index(cell)]} has {cell!r}. Mend it, or add the column to data.categorical."
            )
        values[cell] = value
    return np.fromiter(map(values.__getitem__, column), float, len(column))


def _plain_numbers(column: list[str], mark: str) -> np.ndarray | None:
    """The whole column at once, if every cell is empty or a finite number with no dressing."""
    if not re.fullmatch(rf"[-+0-9eE{mark}]*", "".join(column)):
        return None
    try:
        numbers = np.array([float(cell.replace(",", ".") or "nan") for cell in column])
    except ValueError:
        return None
    return None if np.isinf(numbers).any() else numbers
