"""Preprocessing for tables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

import attrs
import numpy as np
import torch
from torch import Tensor

from ensemblekit import Preprocessing, Rows, UsageError, suggest, tensors_of
from ensemblekit_tables.numbers import find_decimal_mark, read_numbers
from ensemblekit_tables.table_files import Cells, Dialect, read_cells

_FAR_OFF = 100


class Columns(Preprocessing):
    """Takes a file, a data frame, a dict of columns or a list of dicts, and finds its columns by name.

    A prepared row has (value - origin) / unit for each of `numeric`, NaN if missing, which keeps float32 exact enough
    at any scale; and then the place of each categorical value among its `categories`, -1 if unknown. Members get the
    standardised numbers, a flag for each that is missing, and the categories one-hot. A flag or category that no
    training row had stays 0.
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
        self._numeric, self._categories, self._dialect = numeric, categories, Dialect(**dialect)
        self.names = [*numeric, *categories]
        hot = [
            (column, code) for column, own in enumerate(categories.values(), len(numeric)) for code in range(len(own))
        ]
        self.input_shape = (2 * len(numeric) + len(hot),)
        self.register_buffer("offset", torch.zeros(len(numeric)))
        self.register_buffer("gain", torch.ones(len(numeric)))
        self.register_buffer("seen", torch.ones(len(numeric) + len(hot)))
        self.register_buffer(
            "_sources", torch.tensor([column for column, _ in hot], dtype=torch.long), persistent=False
        )
        self.register_buffer("_codes", torch.tensor([float(code) for _, code in hot]), persistent=False)

    @property
    def input_rule(self) -> str:
        return (
            "Rows (batch, columns). First (value - origin) / unit for each column in `numeric`, NaN if missing. Then, "
            "for each column in `categories`, the value's place in its list, or -1."
        )

    def settings(self) -> dict[str, Any]:
        return {"numeric": self._numeric, "categories": self._categories, "dialect": attrs.asdict(self._dialect)}

    def example(self) -> Tensor:
        return torch.zeros(2, len(self.names), dtype=torch.float32)

    def forward(self, prepared: Tensor) -> Tensor:
        numbers = (prepared[:, : len(self._numeric)] - self.offset) * self.gain
        return torch.cat([torch.where(numbers.isnan(), 0.0, numbers), self._flags(prepared) * self.seen], 1)

    def fit(self, rows: Rows) -> None:
        batches = [batch for inputs in rows.in_order(4096) for batch in tensors_of(inputs)]
        numbers = torch.cat(batches)[:, : len(self._numeric)].double()
        mean = numbers.nanmean(0).nan_to_num()
        deviation = (numbers - mean).square().nanmean(0).sqrt()
        self.offset.copy_(mean)
        self.gain.copy_(torch.where(deviation > 0, 1 / deviation, 0.0))
        self.seen.copy_(torch.stack([self._flags(batch).any(0) for batch in batches]).any(0))

    def prepare(self, raw: Any, size: int) -> Iterator[Tensor]:
        is_file = isinstance(raw, str | PathLike)
        for cells in read_cells(Path(raw), self.names, self._dialect) if is_file else [self._cells(raw)]:
            prepared = self.encode(cells)
            self._check_scale(prepared, cells.source)
            yield from prepared.split(size) if len(prepared) else ()

    def encode(self, cells: Cells) -> Tensor:
        mark = find_decimal_mark(cells, self._numeric)
        columns = [(read_numbers(cells, name, mark) - origin) / unit for name, (origin, unit) in self._numeric.items()]
        for name, own in self._categories.items():
            places = {value: place for place, value in enumerate(own)}
            columns.append(np.array([places.get(category(cell), -1) for cell in cells.columns[name]]))
        return torch.from_numpy(np.stack(columns, 1).astype(np.float32))

    def _flags(self, prepared: Tensor) -> Tensor:
        return torch.cat([prepared[:, : len(self._numeric)].isnan(), prepared[:, self._sources] == self._codes], 1)

    def _check_scale(self, prepared: Tensor, source: str) -> None:
        if not (len(prepared) and self._numeric):
            return
        distances = ((prepared[:, : len(self._numeric)] - self.offset.cpu()) * self.gain.cpu()).abs()
        for name, distance in zip(self._numeric, distances.nanmedian(0).values.tolist(), strict=True):
            if distance > _FAR_OFF:
                raise UsageError(
                    f"{source}: the column {name!r} is on another scale than in training: its values lie about "
                    f"{distance:,.0f} standard deviations from the training mean."
                )

    def _cells(self, raw: Any) -> Cells:
        found: Mapping[Any, Any]
        if isinstance(raw, Cells):
            found, cells = raw.columns, raw
        else:
            if isinstance(raw, list) and all(isinstance(row, Mapping) for row in raw):
                raw = {name: [row.get(name) for row in raw] for name in {name for row in raw for name in row}}
            if not (isinstance(raw, Mapping) or hasattr(raw, "columns")):
                raise UsageError(
                    "this model takes a table: a file, a data frame, a dict of columns or a list of dicts."
                )
            found = raw if isinstance(raw, Mapping) else dict.fromkeys(raw.columns)
            columns = {
                name: list(map(_text, np.atleast_1d(np.asarray(raw[name], object))))
                for name in self.names
                if name in found
            }
            cells = Cells(columns, "the input", decimal=".")
        if missing := [name for name in self.names if name not in found]:
            raise UsageError(f"{cells.source} has no column {missing[0]!r}. {suggest(missing[0], map(str, found))}")
        if len({len(cells.columns[name]) for name in self.names}) > 1:
            raise UsageError(f"the columns of {cells.source} differ in length.")
        return cells


def category(cell: str) -> str:
    """Spreadsheets save true as TRUE."""
    return cell.lower() if cell.lower() in ("true", "false") else cell


def _text(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None or str(value) == "<NA>" else normalize("NFC", str(value).strip())
