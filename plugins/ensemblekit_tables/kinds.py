"""What each column of a table is. This is decided once, in training."""

import re
from collections.abc import Collection, Mapping, Sequence

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemblekit_tables.categories import count_categories
from ensemblekit_tables.dates import DateReadings, find_dates, find_day_first, read_dates
from ensemblekit_tables.dialect import Dialect, Mark
from ensemblekit_tables.missing import filled_text
from ensemblekit_tables.numbers import NumberColumn, as_numbers, find_decimal_mark, read_numeric_feature
from ensemblekit_tables.table import Table, distinct, is_text
from ensemblekit_tables.threads import for_each
from ensemblekit_tables.words import split_words

NUMBERS_ROWS = "numbers the rows"
SELDOM_REPEATS = "is text that seldom repeats, such as names or codes"

_FEW_CATEGORIES = 20
_FEWEST_NUMBERED_ROWS = 20
_WORDS_OF_FREE_TEXT = 3
_WORDS_OF_A_SENTENCE = 6
_FIRST_LOOK = 5000
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|index|row|key|no|nr))$|[a-z]I[dD]$|^Unnamed: \d+$")


@attrs.frozen(kw_only=True)
class Stated:
    """The columns whose kind the user has stated."""

    numeric: Collection[str] = ()
    categorical: Collection[str] = ()
    text: Collection[str] = ()


@attrs.define(kw_only=True)
class Kinds:
    """A table's columns by kind, with what was read of them on the way.

    numbers, dates: the values, as float64 and as seconds.
    day_first: for each date, its order of day and month, if any cell told.
    categories: each column's, commonest first, with their counts.
    left_out: for each such column, the reason.
    """

    mark: Mark = "."
    numbers: dict[str, np.ndarray] = attrs.Factory(dict)
    dates: dict[str, np.ndarray] = attrs.Factory(dict)
    day_first: dict[str, bool | None] = attrs.Factory(dict)
    categories: dict[str, tuple[list[str], np.ndarray]] = attrs.Factory(dict)
    texts: list[str] = attrs.Factory(list)
    left_out: dict[str, str] = attrs.Factory(dict)


def find_kinds(
    table: Table, features: Sequence[str], witnesses: Mapping[str, NumberColumn], stated: Stated, dialect: Dialect
) -> Kinds:
    """Every cell counts. `witnesses`, such as the target, are no features, but they tell the decimal mark too."""
    kinds = Kinds()
    unstated = [name for name in features if name not in stated.text and name not in stated.categorical]
    found = for_each(lambda name: as_numbers(table.columns[name]), unstated, len(table))
    numbers: dict[str, NumberColumn] = {}
    dates: dict[str, DateReadings] = {}
    for name in features:
        column = table.columns[name]
        if name in stated.text:
            kinds.texts.append(name)
        elif name in stated.categorical:
            kinds.categories[name] = count_categories(column)
        elif name in stated.numeric:
            numbers[name] = NumberColumn(column)
        elif _is_empty(column):
            kinds.left_out[name] = "is empty"
        elif number := found[name]:
            numbers[name] = number
        elif readings := find_dates(column):
            dates[name] = readings
        else:
            _sort_text(name, column, kinds)

    kinds.mark = dialect.decimal or find_decimal_mark(table, {**numbers, **witnesses})
    kinds.numbers = for_each(
        lambda name: read_numeric_feature(table, name, kinds.mark, numbers[name]), numbers, len(table)
    )
    _read_dates(table, dates, dialect.day_first, kinds)
    _leave_out_row_numbers(kinds, stated)
    return kinds


def _is_empty(column: pa.Array) -> bool:
    if is_text(column):
        return _all_missing(column[:_FEW_CATEGORIES]) and _all_missing(column)
    return bool(pc.all(column.is_null(nan_is_null=True)).as_py())


def _all_missing(text: pa.Array) -> bool:
    return bool(filled_text(text).null_count == len(text))


def _sort_text(name: str, column: pa.Array, kinds: Kinds) -> None:
    """Text that repeats is a category. Text that does not is free text if it has several words, and else a name."""
    cells, _ = distinct(column)
    different = len(cells)
    seldom_repeats = different > _FEW_CATEGORIES and 2 * different > len(column) - filled_text(column).null_count
    words = _mean_words(cells) if different > _FEW_CATEGORIES else 0
    if words >= (_WORDS_OF_FREE_TEXT if seldom_repeats else _WORDS_OF_A_SENTENCE):
        kinds.texts.append(name)
    elif seldom_repeats:
        kinds.left_out[name] = SELDOM_REPEATS
    else:
        kinds.categories[name] = count_categories(column)


def _mean_words(different: pa.Array) -> float:
    """The parts of a code such as a UUID are no words."""
    cells = filled_text(different[:_FIRST_LOOK]).drop_null()
    words, _ = split_words(pc.replace_substring_regex(cells, "[[:punct:]]", ""))
    return len(words) / max(1, len(cells))


def _read_dates(table: Table, dates: dict[str, DateReadings], stated: bool | None, kinds: Kinds) -> None:
    """A column that does not tell its order of day and month follows the others, if they agree."""
    orders = {name: find_day_first(readings) for name, readings in dates.items()}
    told = set(orders.values()) - {None}
    shared = told.pop() if len(told) == 1 else None
    for name, readings in dates.items():
        kinds.day_first[name] = next((order for order in (stated, orders[name], shared) if order is not None), None)
        kinds.dates[name] = seconds = read_dates(table, name, kinds.day_first[name], readings)
        if np.nanmin(seconds) == np.nanmax(seconds) and len(dates) == 1:
            del kinds.dates[name], kinds.day_first[name]
            kinds.left_out[name] = "has one date in every row"


def _leave_out_row_numbers(kinds: Kinds, stated: Stated) -> None:
    """In a sorted file a row number tells the target, and for a new row it tells nothing."""
    numbered = [name for name, own in kinds.numbers.items() if name not in stated.numeric and _numbers_rows(name, own)]
    if len(numbered) < len(kinds.numbers) or kinds.dates or kinds.categories or kinds.texts:
        for name in numbered:
            del kinds.numbers[name]
            kinds.left_out[name] = NUMBERS_ROWS


def _numbers_rows(name: str, values: np.ndarray) -> bool:
    """Whole numbers that never repeat, and either fill their range or are called an identifier."""
    first = values[:_FIRST_LOOK]
    if len(values) < _FEWEST_NUMBERED_ROWS or (first != first.round()).any() or len(np.unique(first)) < len(first):
        return False
    if (values != values.round()).any() or len(np.unique(values)) < len(values):
        return False
    return bool(np.ptp(values) < 2 * len(values) or _IDENTIFIER.search(name))
