"""The plain encoding of a table, which runs of format 1 have."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from ensemblekit import Rows, tensors_of
from ensemblekit_tables.categories import Categories
from ensemblekit_tables.dialect import Dialect, Mark
from ensemblekit_tables.numbers import as_numbers, find_decimal_mark, read_numbers, read_numeric_feature
from ensemblekit_tables.preprocessing import TablePreprocessing
from ensemblekit_tables.table import Table, as_text

_FEW_CATEGORIES = 20
_MOST_CATEGORIES = 1000


class PlainColumns(TablePreprocessing):
    """A prepared row has (value - origin) / unit for each of `numeric`, NaN if missing; and then the place of each
    categorical value among its `categories`, -1 if unknown.

    Models get the standardised numbers, a flag for each that is missing, and the categories one-hot. A flag or category
    that no training row had stays 0.
    """

    kind = "table"
    offset: Tensor
    gain: Tensor
    seen: Tensor
    _sources: Tensor
    _codes: Tensor

    def __init__(
        self,
        numeric: Mapping[str, Sequence[float]],
        categories: Mapping[str, Sequence[str]],
        dialect: Mapping[str, Any],
    ) -> None:
        super().__init__()
        self._numeric, self._categories, self.dialect = numeric, categories, Dialect(**dialect)
        self._notes: list[str] = []
        self.names = [*numeric, *categories]
        columns = enumerate(categories.values(), len(numeric))
        hot = [(column, code) for column, own in columns for code in range(len(own))]
        self.input_shape = (2 * len(numeric) + len(hot),)
        self.register_buffer("offset", torch.zeros(len(numeric)))
        self.register_buffer("gain", torch.ones(len(numeric)))
        self.register_buffer("seen", torch.ones(len(numeric) + len(hot)))
        sources = torch.tensor([column for column, _ in hot], dtype=torch.long)
        self.register_buffer("_sources", sources, persistent=False)
        self.register_buffer("_codes", torch.tensor([float(code) for _, code in hot]), persistent=False)

    @classmethod
    def learn(
        cls, table: Table, features: Sequence[str], others: Sequence[str], stated: Collection[str], dialect: Dialect
    ) -> Self:
        """`stated` are categories. The numbers of `others` help to tell the decimal mark."""
        candidates = [name for name in (*features, *others) if name not in stated]
        numbers = {name: column for name in candidates if (column := as_numbers(table.columns[name]))}
        mark = dialect.decimal or find_decimal_mark(table, numbers)
        numeric, categories, notes = {}, {}, []
        for name in features:
            if name in numbers:
                values = read_numeric_feature(table, name, mark, numbers[name])
                origin = float(np.nanmedian(values))
                numeric[name] = (origin, float(np.nanmax(np.abs(values - origin))) or 1.0)
                continue
            commonest = _commonest_first(table.columns[name])
            if name not in stated and len(commonest) > max(_FEW_CATEGORIES, len(table) / 2):
                notes.append(f"The column {name!r} is text that seldom repeats, and is left out.")
                continue
            categories[name] = sorted(commonest[:_MOST_CATEGORIES])
            if len(commonest) > _MOST_CATEGORIES:
                notes.append(f"Of the column {name!r}, only the {_MOST_CATEGORIES:,} commonest categories are used.")
        columns = cls(numeric, categories, attrs.asdict(attrs.evolve(dialect, decimal=mark)))
        columns._notes = notes
        return columns

    @property
    def input_rule(self) -> str:
        return (
            "Rows (batch, columns). First (value - origin) / unit for each column in `numeric`, NaN if missing. Then, "
            "for each column in `categories`, the value's place in its list, or -1."
        )

    def settings(self) -> dict[str, Any]:
        return {"numeric": self._numeric, "categories": self._categories, "dialect": attrs.asdict(self.dialect)}

    def notes(self) -> list[str]:
        return self._notes

    def example(self) -> Tensor:
        return torch.zeros(2, len(self.names), dtype=torch.float32)

    def mark_of(self, table: Table) -> Mark | None:
        """Format 1 did not save the mark that it found, so there each table has to tell its own."""
        if self.dialect.decimal:
            return self.dialect.decimal
        numbers = {name: column for name in self._numeric if (column := as_numbers(table.columns[name]))}
        return find_decimal_mark(table, numbers)

    def encode(self, table: Table) -> Tensor:
        mark = self.mark_of(table)
        columns = [(read_numbers(table, name, mark) - origin) / unit for name, (origin, unit) in self._numeric.items()]
        columns += [Categories(own, mark or ".").places(table.columns[name]) for name, own in self._categories.items()]
        return torch.from_numpy(np.stack(columns, 1).astype(np.float32))

    def fit(self, rows: Rows) -> None:
        batches = [batch for inputs in rows.in_order(4096) for batch in tensors_of(inputs)]
        numbers = torch.cat(batches)[:, : len(self._numeric)].double()
        mean = numbers.nanmean(0).nan_to_num()
        deviation = (numbers - mean).square().nanmean(0).sqrt()
        self.offset.copy_(mean)
        self.gain.copy_(torch.where(deviation > 0, 1 / deviation, 0.0))
        self.seen.copy_(torch.stack([self._flags(batch).any(0) for batch in batches]).any(0))

    def forward(self, prepared: Tensor) -> Tensor:
        numbers = (prepared[:, : len(self._numeric)] - self.offset) * self.gain
        return torch.cat([torch.where(numbers.isnan(), 0.0, numbers), self._flags(prepared) * self.seen], 1)

    def _flags(self, prepared: Tensor) -> Tensor:
        return torch.cat([prepared[:, : len(self._numeric)].isnan(), prepared[:, self._sources] == self._codes], 1)


def _commonest_first(column: pa.Array) -> list[str]:
    """Spreadsheets save true as TRUE, so the letter case of those two words does not count."""
    text = pc.utf8_normalize(as_text(column), "NFC")
    counted = pc.if_else(pc.match_substring_regex(text, "(?i)^(true|false)$"), pc.utf8_lower(text), text).value_counts()
    order = np.argsort(-counted.field("counts").to_numpy(), kind="stable")
    return list(counted.field("values").take(order).to_pylist())
