"""Preprocessing for tables."""

from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from ensemblekit import InputColumn, Rows
from ensemblekit_tables.dialect import Mark
from ensemblekit_tables.drift import warn_of_drift
from ensemblekit_tables.listing import list_columns, notes_on
from ensemblekit_tables.preprocessing import TablePreprocessing
from ensemblekit_tables.quantiles import balanced_quantiles
from ensemblekit_tables.schema import Schema
from ensemblekit_tables.table import Table

_ROWS_FOR_STATISTICS = 50_000
_QUARTILES = np.array([0.25, 0.5, 0.75])
_MOST_SHARE_OF_A_VALUE = 0.1
_BOUND = 5.0


class Columns(TablePreprocessing):
    """From prepared rows (B, schema.width), models get one tensor of:
    1. each quantity, scaled by its quartiles and squeezed smoothly into -5 to 5; 0 if it is missing;
    2. a flag for each incomplete quantity that is missing;
    3. the commonest categories of each column, one-hot;
    4. each text's terms;
    5. for each column with more categories than that, (place + 1) / count, so that none is lost.
    A flag or category that no training row had stays 0.
    """

    kind = "columns"
    centre: Tensor
    gain: Tensor
    seen: Tensor
    _incomplete: Tensor
    _hot_sources: Tensor
    _hot_places: Tensor
    _wide_sources: Tensor
    _wide_counts: Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.schema = schema = Schema.from_json(settings)
        self.names, self.order, self.dialect = schema.names, schema.order, schema.dialect
        self._quantities = len(schema.quantities)
        self._first_term = self._quantities + len(schema.categories)
        sources = {name: place for place, name in enumerate(schema.categories, self._quantities)}
        incomplete = [place for place, quantity in enumerate(schema.quantities) if quantity.incomplete]
        hot = [(sources[name], place) for name in sources for place in range(schema.one_hot[name])]
        self._wide = [name for name, own in schema.categories.items() if len(own) > schema.one_hot[name]]
        terms = schema.width - self._first_term
        self.input_shape = (self._quantities + len(incomplete) + len(hot) + terms + len(self._wide),)

        self.register_buffer("centre", torch.zeros(self._quantities, dtype=torch.float32))
        self.register_buffer("gain", torch.ones(self._quantities, dtype=torch.float32))
        self.register_buffer("seen", torch.ones(len(incomplete) + len(hot), dtype=torch.float32))
        for name, values, dtype in (
            ("_incomplete", incomplete, torch.long),
            ("_hot_sources", [source for source, _ in hot], torch.long),
            ("_hot_places", [place for _, place in hot], torch.float32),
            ("_wide_sources", [sources[name] for name in self._wide], torch.long),
            ("_wide_counts", [len(schema.categories[name]) for name in self._wide], torch.float32),
        ):
            self.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)

    @classmethod
    def of(cls, schema: Schema) -> "Columns":
        return cls(**attrs.asdict(schema))

    @property
    def input_rule(self) -> str:
        return (
            "Rows (batch, numbers). First (value - origin) / unit for each of `quantities`, NaN if missing. Then, for "
            "each column in `categories`, the value's place in its list, or -1. Then, for each column in `terms`, 1 or "
            "0 for each term. In Python, `preprocessing.prepare` makes them."
        )

    def settings(self) -> dict[str, Any]:
        return attrs.asdict(self.schema)

    def example(self) -> Tensor:
        return torch.zeros(2, self.schema.width, dtype=torch.float32)

    def category_inputs(self) -> tuple[tuple[int, int, int], ...]:
        """For each column of categories: its first input, its number of inputs, and its number of categories."""
        found = []
        hot, wide = self._quantities + len(self._incomplete), self.input_shape[0] - len(self._wide)
        for name, own in self.schema.categories.items():
            if name in self._wide:
                found.append((wide, 1, len(own)))
                wide += 1
            else:
                found.append((hot, len(own), len(own)))
            hot += self.schema.one_hot[name]
        return tuple(found)

    def named_columns(self) -> list[InputColumn]:
        return list_columns(self.schema)

    def notes(self) -> list[str]:
        return notes_on(self.schema)

    def mark_of(self, table: Table) -> Mark | None:
        return self.schema.mark_of(table)

    def encode(self, table: Table) -> Tensor:
        return torch.from_numpy(self.schema.encode(table, self.schema.read_values(table)))

    def warn(self, prepared: Tensor, source: str) -> None:
        warn_of_drift(self.schema, prepared.numpy(), self.centre.cpu().numpy(), self.gain.cpu().numpy(), source)

    def fit(self, rows: Rows) -> None:
        seen = torch.zeros(len(self.seen), dtype=torch.bool)
        stride, samples = -(-len(rows) // _ROWS_FOR_STATISTICS), []
        for batch in rows.in_order(2**14):
            assert isinstance(batch, Tensor)
            seen |= self._flags(batch.to(self.seen.device)).any(0).cpu()
            samples.append(batch[::stride, : self._quantities].cpu())
        self.seen.copy_(seen)
        for place, column in enumerate(torch.cat(samples).T.contiguous().numpy()):
            self.centre[place], self.gain[place] = _centre_and_gain(column[~np.isnan(column)])

    def forward(self, prepared: Tensor) -> Tensor:
        parts = []
        if self._quantities:
            scaled = (prepared[:, : self._quantities] - self.centre) * self.gain
            parts.append(_squeeze(torch.where(scaled.isnan(), 0.0, scaled)))
        if len(self.seen):
            parts.append(self._flags(prepared) * self.seen)
        if self.schema.width > self._first_term:
            parts.append(prepared[:, self._first_term :])
        if self._wide:
            parts.append((prepared.index_select(1, self._wide_sources) + 1) / self._wide_counts)
        return torch.cat(parts, 1)

    def _flags(self, prepared: Tensor) -> Tensor:
        missing = prepared.index_select(1, self._incomplete).isnan()
        return torch.cat([missing, prepared.index_select(1, self._hot_sources) == self._hot_places], 1)


def _centre_and_gain(values: np.ndarray) -> tuple[float, float]:
    """A column with one value in training gets no gain, so that it is 0 in every row."""
    if not len(values):
        return 0.0, 0.0
    low, centre, high = balanced_quantiles(values, _QUARTILES, _MOST_SHARE_OF_A_VALUE).tolist()
    if high > low:
        return centre, 1 / (high - low)
    others = np.abs(values[values != centre] - centre)
    return centre, 1 / float(np.median(others)) if len(others) else 0.0


def _squeeze(scaled: Tensor) -> Tensor:
    """Nearly linear between the quartiles, then logarithmic, and bounded in the end. It keeps the values' order."""
    logarithmic = 2 * torch.asinh(scaled.clamp(-1e15, 1e15) / 2)
    return logarithmic * torch.rsqrt(1 + (logarithmic / _BOUND).square())
