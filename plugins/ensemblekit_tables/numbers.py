"""Numbers as people write them in tables."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemblekit import UsageError
from ensemblekit_tables.dialect import Mark
from ensemblekit_tables.missing import filled_text
from ensemblekit_tables.table import Table, as_mask, distinct, is_compact, is_text

_DRESSING = "[\\s\\p{Zs}\\p{Sc}'\N{RIGHT SINGLE QUOTATION MARK}]"
_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}
_FIRST_LOOK = 256


class NumberColumn:
    """A column read as numbers under either decimal mark. Each reading is made once, when it is first asked for."""

    def __init__(self, column: pa.Array) -> None:
        self._column = column
        self._plain: dict[Mark, np.ndarray | None] = {}
        self._dressed: dict[Mark, np.ndarray] = {}
        if not is_text(column) or is_compact(column):
            self._plain = dict.fromkeys(_OTHER, None if is_compact(column) else _floats(column))

    def values(self, mark: Mark) -> np.ndarray:
        """float64, with NaN for a cell that is missing or is no such number."""
        plain = self._plain_values(mark)
        return np.asarray(self._distinct_values(mark)[self._distinct[1]]) if plain is None else plain

    def filled(self, mark: Mark) -> np.ndarray:
        """Whether each cell has a value, be that a number or not."""
        if (plain := self._plain_values(mark)) is not None:
            return np.asarray(~np.isnan(plain))
        cells, places = self._distinct
        return np.asarray(as_mask(cells.is_valid())[places])

    def is_numeric(self) -> bool:
        """Whether most filled cells are numbers. The others are then mistakes, and no reason for categories."""
        for mark in _OTHER:
            if (values := self._plain_values(mark)) is not None:
                return not np.isnan(values).all()
        cells, places = self._distinct
        counts = np.bincount(places, minlength=len(cells))
        fits = ~(np.isnan(self._distinct_values(".")) & np.isnan(self._distinct_values(",")))
        return bool(2 * counts[fits].sum() > counts[as_mask(cells.is_valid())].sum())

    def has_comma(self) -> bool:
        return self._plain_values(".") is None and bool(pc.match_substring(self._distinct[0], ",").true_count)

    def _plain_values(self, mark: Mark) -> np.ndarray | None:
        if mark not in self._plain:
            self._plain[mark] = _parse_plain(self._column, mark)
        return self._plain[mark]

    def _distinct_values(self, mark: Mark) -> np.ndarray:
        if mark not in self._dressed:
            self._dressed[mark] = _parse_dressed(self._distinct[0], mark)
        return self._dressed[mark]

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


def read_numeric_feature(table: Table, name: str, mark: Mark, column: NumberColumn) -> np.ndarray:
    """While it is decided what a column is, so that the user may still call it a category."""
    return read_numbers(table, name, mark, column, "Mend it, or add the column to data.categorical.")


def read_numbers(
    table: Table, name: str, mark: Mark | None, column: NumberColumn | None = None, remedy: str = "Mend it."
) -> np.ndarray:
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
    if (wrong := ~np.isfinite(values) & column.filled(mark or ".")).any():
        written = f" with the decimal mark {mark!r}" if mark and is_text(table.columns[name]) else ""
        holds = f"holds numbers{written}" if column.is_numeric() else "must hold numbers"
        cell = table.describe_cell(name, int(wrong.argmax()))
        raise UsageError(f"{table.source}: the column {name!r} {holds}, but {cell}. {remedy}")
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
