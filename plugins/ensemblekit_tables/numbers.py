"""Numbers as people write them in tables."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemblekit import UsageError
from ensemblekit_tables.dialect import Mark
from ensemblekit_tables.missing import filled_text
from ensemblekit_tables.table import Table, as_mask, distinct, is_text

_DRESSING = "[\\s\\p{Zs}\\p{Sc}'\N{RIGHT SINGLE QUOTATION MARK}]"
_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}
_FIRST_LOOK = 256


class NumberColumn:
    """A column read as numbers under either decimal mark. Each reading is made once, when it is first asked for."""

    def __init__(self, column: pa.Array) -> None:
        self._column = column
        self._readings: dict[Mark, np.ndarray] = {}
        self._plain_marks: set[Mark] = set()
        if not is_text(column):
            self._readings = dict.fromkeys(_OTHER, _floats(column))
            self._plain_marks = set(_OTHER)

    def values(self, mark: Mark) -> np.ndarray:
        """float64, with NaN for a cell that is missing or is no such number."""
        if mark not in self._readings:
            if (values := _parse_plain(self._column, mark)) is not None:
                self._plain_marks.add(mark)
            else:
                cells, places = self._distinct
                values = _parse_dressed(cells, mark)[places]
            self._readings[mark] = values
        return self._readings[mark]

    def filled(self, mark: Mark) -> np.ndarray:
        """Whether each cell has a value, be that a number or not."""
        values = self.values(mark)
        if mark in self._plain_marks:
            return np.asarray(~np.isnan(values))
        cells, places = self._distinct
        return np.asarray(as_mask(cells.is_valid())[places])

    def is_numeric(self) -> bool:
        """Whether most filled cells are numbers. The others are then mistakes, and no reason for categories."""
        fits, filled = ~np.isnan(self.values(".")), np.count_nonzero(self.filled("."))
        if 2 * np.count_nonzero(fits) <= filled:
            fits |= ~np.isnan(self.values(","))
        return bool(2 * np.count_nonzero(fits) > filled)

    def has_comma(self) -> bool:
        self.values(".")
        return "." not in self._plain_marks and bool(pc.match_substring(self._distinct[0], ",").true_count)

    @cached_property
    def _distinct(self) -> tuple[pa.Array, np.ndarray]:
        cells, places = distinct(self._column)
        return filled_text(cells), places


def as_numbers(column: pa.Array) -> NumberColumn | None:
    """None unless most of its filled cells are numbers."""
    if pa.types.is_timestamp(column.type) or pa.types.is_boolean(column.type):
        return None
    numbers = NumberColumn(column)
    return numbers if numbers.is_numeric() else None


def find_decimal_mark(table: Table, columns: dict[str, NumberColumn]) -> Mark:
    """The first cell that fits only one mark decides for the table."""
    if table.delimiter != ";" and not any(column.has_comma() for column in columns.values()):
        return "."
    doubt = None
    for name, column in columns.items():
        dot, comma = column.values("."), column.values(",")
        if (decisive := np.isnan(dot) != np.isnan(comma)).any():
            return "," if np.isnan(dot[decisive.argmax()]) else "."
        if doubt is None and (differs := (dot != comma) & ~np.isnan(dot)).any():
            doubt = _ambiguous(table, name, int(differs.argmax()))
    if doubt:
        raise doubt
    return "."


def read_numbers(table: Table, name: str, mark: Mark | None, column: NumberColumn | None = None) -> np.ndarray:
    """One column as float64, with NaN where a cell is missing. With no mark, each cell must tell its own."""
    if pa.types.is_timestamp(table.columns[name].type):
        raise UsageError(f"{table.source}: the column {name!r} must hold numbers, but it holds dates.")
    column = column or NumberColumn(table.columns[name])
    if mark is None:
        dot, comma = column.values("."), column.values(",")
        if (differs := np.abs(dot - comma) > 0).any():
            raise _ambiguous(table, name, int(differs.argmax()))
        values = np.where(np.isnan(dot), comma, dot)
    else:
        values = column.values(mark)
    if (wrong := column.filled(mark or ".") & ~np.isfinite(values)).any():
        written = f" with the decimal mark {mark!r}" if mark and is_text(table.columns[name]) else ""
        raise UsageError(
            f"{table.source}: the column {name!r} holds numbers{written}, but "
            f"{table.describe_cell(name, int(wrong.argmax()))}. Mend it, or add the column to data.categorical."
        )
    return values


def parse_numbers(text: pa.Array, mark: Mark) -> np.ndarray:
    return NumberColumn(text).values(mark)


def _ambiguous(table: Table, name: str, row: int) -> UsageError:
    return UsageError(
        f"{table.source}: {table.columns[name][row].as_py()!r} in the column {name!r}, on {table.place(row)}, could "
        'have a decimal mark or a thousands separator. Set data.decimal to "." or ",".'
    )


def _floats(column: pa.Array) -> np.ndarray:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _parse_plain(column: pa.Array, mark: Mark) -> np.ndarray | None:
    """The whole column in one cast, if no cell has a separator, a currency or a word. Cleaning takes as long again."""
    cleanings: list[Callable[[pa.Array], pa.Array]] = [lambda text: text, filled_text]
    for clean in cleanings:
        try:
            # A cast goes on to the last cell after a failure, and slowly, so the first cells are tried alone.
            _floats(_with_dots(clean(column[:_FIRST_LOOK]), mark))
            return _floats(_with_dots(clean(column), mark))
        except pa.ArrowInvalid:
            continue
    return None


def _with_dots(text: pa.Array, mark: Mark) -> pa.Array:
    """Under a decimal comma, a dot separates thousands, so it becomes something that no cast takes."""
    return text if mark == "." else pc.replace_substring(pc.replace_substring(text, ".", "'"), ",", ".")


def _parse_dressed(cells: pa.Array, mark: Mark) -> np.ndarray:
    """Takes thousands separators, currency signs, per cent, and brackets for a minus."""
    bare = pc.replace_substring(pc.replace_substring_regex(cells, _DRESSING, ""), "\N{MINUS SIGN}", "-")
    bare = pc.replace_substring_regex(bare, r"^\((.*)\)$", r"-\1")
    per_cent = as_mask(pc.ends_with(bare, "%"))
    bare = pc.replace_substring_regex(bare, "%$", "")

    separator = _OTHER[mark]
    # India groups digits in twos above the last three.
    whole = rf"[1-9]\d{{0,2}}(\{separator}\d{{3}})+|[1-9]\d?(\{separator}\d\d)+\{separator}\d{{3}}|\d+"
    form = rf"^[+-]?((({whole})(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
    numbers = pc.if_else(pc.match_substring_regex(bare, form), bare, pa.scalar(None, bare.type))
    values = _floats(pc.replace_substring(pc.replace_substring(numbers, separator, ""), ",", "."))
    return np.where(per_cent, values / 100, values)
