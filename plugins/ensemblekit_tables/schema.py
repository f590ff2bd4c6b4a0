"""What was learnt about a table's columns in training, and the rows of numbers that follow from it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from ensemblekit_tables.calendar_features import PARTS, useful_parts
from ensemblekit_tables.categories import Categories
from ensemblekit_tables.dates import read_dates
from ensemblekit_tables.dialect import Dialect, Mark
from ensemblekit_tables.kinds import Kinds
from ensemblekit_tables.numbers import read_numbers
from ensemblekit_tables.table import Table
from ensemblekit_tables.threads import for_each
from ensemblekit_tables.words import commonest_terms, count_words, find_terms

_MOST_ONE_HOT = 64
_MOST_TERMS = 512
_MOST_TERM_CELLS = 200_000_000
_MOST_PAIRED_DATES = 5
_ROWS_FOR_ORIGIN = 2000
_LARGEST = 1e30
_BLOCK = 2**17


@attrs.frozen(kw_only=True)
class Quantity:
    """One number of a prepared row: (value - origin) / unit, which keeps float32 exact enough at any scale.

    part: "value" for a column of numbers; one of a date's `PARTS`; "since", the seconds from the date in the column
        `other`; or "words", the length of a text.
    incomplete: some rows have none, so models get a flag for that.
    """

    column: str
    part: str = "value"
    other: str | None = None
    origin: float = 0.0
    unit: float = 1.0
    incomplete: bool = False


@attrs.frozen(kw_only=True, slots=False)
class Schema:
    """A prepared row has the `quantities`, NaN if missing; each category's place, -1 if unknown; and each text's terms.

    day_first: for each column of dates, whether 1/2/2024 is in February; None if training did not tell.
    categories: each column's, commonest first.
    one_hot: how many of those get an input of their own.
    terms: for each column of free text, the words and pairs of words that are looked for.
    left_out: the columns that were found to be no features, each with the reason.
    dialect: what the user stated. `mark` and `delimiter` are those of the training table.
    order: the columns of the training table, if that was a frame.
    """

    quantities: tuple[Quantity, ...] = ()
    day_first: Mapping[str, bool | None] = attrs.Factory(dict)
    categories: Mapping[str, list[str]] = attrs.Factory(dict)
    one_hot: Mapping[str, int] = attrs.Factory(dict)
    terms: Mapping[str, list[str]] = attrs.Factory(dict)
    left_out: Mapping[str, str] = attrs.Factory(dict)
    dialect: Dialect = attrs.Factory(Dialect)
    mark: Mark = "."
    delimiter: str | None = None
    order: Sequence[str] = ()

    @classmethod
    def from_json(cls, settings: Mapping[str, Any]) -> Schema:
        quantities = tuple(Quantity(**quantity) for quantity in settings["quantities"])
        return cls(**{**settings, "quantities": quantities, "dialect": Dialect(**settings["dialect"])})

    @cached_property
    def names(self) -> list[str]:
        """The columns that a table must have."""
        sources = [name for quantity in self.quantities for name in (quantity.column, quantity.other) if name]
        return list(dict.fromkeys([*sources, *self.categories]))

    @cached_property
    def width(self) -> int:
        return len(self.quantities) + len(self.categories) + sum(map(len, self.terms.values()))

    def read_values(self, table: Table) -> dict[str, np.ndarray]:
        """The columns of numbers, and the columns of dates as seconds."""
        mark = self.mark_of(table)
        names = [quantity.column for quantity in self.quantities if quantity.part == "value"]
        numbers = for_each(lambda name: read_numbers(table, name, mark), names, len(table))
        return numbers | for_each(
            lambda name: read_dates(table, name, self.day_first[name]), self.day_first, len(table)
        )

    def encode(self, table: Table, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The prepared rows (R, width), as float32. `values` are those of `read_values`."""
        columns = [_measure(quantity, table, values) for quantity in self.quantities]
        columns += [categories.places(table.columns[name]) for name, categories in self._categories.items()]
        for name, terms in self.terms.items():
            columns += list(find_terms(table.columns[name], terms))
        origins = np.array([quantity.origin for quantity in self.quantities])[:, None]
        units = np.array([quantity.unit for quantity in self.quantities])[:, None]

        # Columns become rows in blocks that fit the cache.
        prepared, size = np.empty((len(table), self.width), np.float32), max(1024, _BLOCK // self.width)

        def fill(start: int) -> None:
            block = np.array([column[start : start + size] for column in columns], np.float64)
            measures = block[: len(self.quantities)]
            measures -= origins
            measures /= units
            prepared[start : start + size] = block.clip(-_LARGEST, _LARGEST, out=block).T

        for_each(fill, range(0, len(table), size), len(table))
        return prepared

    @cached_property
    def _categories(self) -> dict[str, Categories]:
        return {name: Categories(own, self.mark) for name, own in self.categories.items()}

    def mark_of(self, table: Table) -> Mark | None:
        """Training's, unless the delimiter shows that the file was saved under the other convention."""
        other_convention = ";" if self.mark == "." else ","
        if self.dialect.decimal is None and other_convention == table.delimiter != self.delimiter:
            return None
        return self.mark


def make_schema(table: Table, kinds: Kinds, dialect: Dialect) -> Schema:
    quantities = [Quantity(column=name) for name in kinds.numbers]
    for name, seconds in kinds.dates.items():
        quantities += [Quantity(column=name, part=part) for part in useful_parts(seconds)]
    few_dates = len(kinds.dates) <= _MOST_PAIRED_DATES
    pairs = itertools.combinations(kinds.dates, 2) if few_dates else itertools.pairwise(kinds.dates)
    quantities += [Quantity(column=second, part="since", other=first) for first, second in pairs]
    quantities += [Quantity(column=name, part="words") for name in kinds.texts]

    values = kinds.numbers | kinds.dates
    most_terms = min(_MOST_TERMS, _MOST_TERM_CELLS // max(1, len(table) * len(kinds.texts)))
    return Schema(
        quantities=tuple(_with_scale(quantity, _measure(quantity, table, values)) for quantity in quantities),
        day_first=kinds.day_first,
        categories={name: names for name, (names, _) in kinds.categories.items()},
        one_hot={name: min(len(names), _MOST_ONE_HOT) for name, (names, _) in kinds.categories.items()},
        terms={name: commonest_terms(table.columns[name], most_terms) for name in kinds.texts},
        left_out=kinds.left_out,
        dialect=dialect,
        mark=kinds.mark,
        delimiter=table.delimiter,
    )


def _measure(quantity: Quantity, table: Table, values: Mapping[str, np.ndarray]) -> np.ndarray:
    if quantity.part == "value":
        return values[quantity.column]
    if quantity.part == "words":
        return count_words(table.columns[quantity.column])
    if quantity.other is not None:
        return np.asarray(values[quantity.column] - values[quantity.other])
    return PARTS[quantity.part](values[quantity.column])


def _with_scale(quantity: Quantity, values: np.ndarray) -> Quantity:
    """Only rounding depends on the origin and the unit, so they may come from any rows."""
    missing = np.isnan(values)
    filled = values[~missing] if missing.any() else values
    different = np.unique(filled[:: max(1, len(filled) // _ROWS_FOR_ORIGIN)])
    if len(different):
        origin = float(different[len(different) // 2])
        unit = float(np.median(np.abs(different - origin))) or 1.0
        quantity = attrs.evolve(quantity, origin=origin, unit=unit)
    return attrs.evolve(quantity, incomplete=len(filled) < len(values))
