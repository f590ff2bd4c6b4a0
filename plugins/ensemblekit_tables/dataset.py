"""From tables to a dataset."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np
import torch
from torch import Tensor

from ensemblekit import Dataset, Given, Rows, UsageError
from ensemblekit_tables.dialect import Dialect
from ensemblekit_tables.labels import encode_parts, name_of
from ensemblekit_tables.learning import learn_columns
from ensemblekit_tables.outliers import without_wild_targets
from ensemblekit_tables.parts import Part, read_part
from ensemblekit_tables.plain_columns import PlainColumns
from ensemblekit_tables.preprocessing import TablePreprocessing
from ensemblekit_tables.roles import add_groups_and_times, weights_in
from ensemblekit_tables.rows import TableRows

if TYPE_CHECKING:
    from ensemblekit_tables.source import TableSource


def dataset_from_table(
    given: Given, source: TableSource, learn: Callable[..., tuple[TablePreprocessing, Tensor]] = learn_columns
) -> Dataset:
    """`learn` decides how the table is encoded, and gives the training part's prepared rows."""
    dialect = Dialect(
        delimiter=source.delimiter, decimal=source.decimal, encoding=source.encoding, day_first=source.day_first
    )
    roles = [name for name in (source.time, source.weight, source.group) if name]
    stated = [*roles, *source.numeric, *source.categorical, *source.texts, *source.ignore]
    first = read_part(given.x, given.y, source.targets, source.trained.names if source.trained else stated, dialect)
    preprocessing: TablePreprocessing
    if source.trained:
        preprocessing, inputs = source.trained, source.trained.encode(first.table)
    else:
        preprocessing, inputs = learn(first, source, dialect, given)
    if isinstance(preprocessing, PlainColumns):  # Its runs number only the rows that have a target.
        first = attrs.evolve(first, whole=first.table, kept=np.arange(len(first.table)))

    parts = {"train": first}
    for name, other in (("validation", given.validation), ("test", source.test if given.test is None else given.test)):
        if other is not None:
            x, y = other if isinstance(other, tuple | list) and len(other) == 2 else (other, None)
            parts[name] = read_part(preprocessing.with_names(x), y, source.targets, preprocessing.names, dialect)
    labels = encode_parts(parts, source.targets, preprocessing, given)

    rows: dict[str, Rows] = {}
    for (name, part), targets in zip(parts.items(), labels.targets, strict=True):
        if len(targets) != len(part.table):
            raise UsageError(f"x has {len(part.table):,} rows and y {len(targets):,}; they need equally many.")
        rows[name] = _rows(part, inputs if name == "train" else preprocessing.encode(part.table), targets)
        rows[name].target_name = ", ".join(source.targets) if part.y is None else name_of(part.y)
        if source.weight in part.table.columns and not source.trained:
            rows[name].weights = weights_in(part.table, source.weight, preprocessing.mark_of(part.table))

    notes = [*_notes_on_rows(parts, source.targets), *preprocessing.notes(), *labels.notes]
    if not source.trained:
        add_groups_and_times(rows["train"], first.table, source, preprocessing.mark_of(first.table))
        if source.wild_targets == "drop" and source.encoder == "robust" and not labels.task.probabilistic:
            rows["train"], more = without_wild_targets(rows["train"], first.table)
            notes += more
    return Dataset(
        task=labels.task, preprocessing=preprocessing, notes=tuple(notes), rows_given=len(first.whole), **rows
    )


def _rows(part: Part, inputs: Tensor, targets: Tensor) -> TableRows:
    """Rows keep the numbers that they have in the whole table, so that held-out answers line up with it."""
    if len(part.kept) == len(part.whole):
        return TableRows(inputs, targets, part.whole)
    kept = torch.from_numpy(part.kept)

    def spread(values: Tensor) -> Tensor:
        return values.new_zeros(len(part.whole), *values.shape[1:]).index_copy_(0, kept, values)

    return TableRows(spread(inputs), spread(targets), part.whole).subset(kept)


def _notes_on_rows(parts: Mapping[str, Part], targets: Sequence[str]) -> list[str]:
    notes = []
    for name, part in parts.items():
        if missing := len(part.whole) - len(part.table):
            rows = "rows" if name == "train" else f"{name} rows"
            wanted = " or no ".join(map(repr, targets))
            notes.append(f"{missing:,} of {len(part.whole):,} {rows} have no {wanted}, and are left out.")
    return notes
