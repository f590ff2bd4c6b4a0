"""From tables to a dataset."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import torch
from torch import Tensor

from ensemblekit import Dataset, Given, Labels, Rows, UsageError, encode_labels, number_groups, read_weights
from ensemblekit_tables.columns import Columns
from ensemblekit_tables.dates import find_dates, find_day_first, read_dates
from ensemblekit_tables.dialect import Dialect, Mark
from ensemblekit_tables.kinds import Kinds, Stated, find_kinds
from ensemblekit_tables.missing import filled_text
from ensemblekit_tables.numbers import NumberColumn, as_numbers, read_numbers
from ensemblekit_tables.outliers import wild_values
from ensemblekit_tables.parts import Part, read_part
from ensemblekit_tables.plain_columns import PlainColumns
from ensemblekit_tables.preprocessing import TablePreprocessing
from ensemblekit_tables.rows import TableRows
from ensemblekit_tables.schema import make_schema
from ensemblekit_tables.table import Table, as_text
from ensemblekit_tables.targets import label_type, read_labels, refuse_total_row

if TYPE_CHECKING:
    from ensemblekit_tables.source import TableSource

_MOST_NAMED = 5


def dataset_from_table(
    given: Given, source: TableSource, learn: Callable[..., tuple[TablePreprocessing, Tensor]] | None = None
) -> Dataset:
    """`learn` stands in for `_learn_columns`, where the table is to be encoded in another way."""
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
        preprocessing, inputs = (learn or _learn_columns)(first, source, dialect, given)
    if isinstance(preprocessing, PlainColumns):  # Its runs number only the rows that have a target.
        first = attrs.evolve(first, whole=first.table, kept=np.arange(len(first.table)))

    parts = {"train": first}
    for name, other in (("validation", given.validation), ("test", source.test if given.test is None else given.test)):
        if other is not None:
            x, y = other if isinstance(other, tuple | list) and len(other) == 2 else (other, None)
            parts[name] = read_part(preprocessing.with_names(x), y, source.targets, preprocessing.names, dialect)
    labels = _labels(parts, source.targets, preprocessing, given)

    rows: dict[str, Rows] = {}
    for (name, part), targets in zip(parts.items(), labels.targets, strict=True):
        if len(targets) != len(part.table):
            raise UsageError(f"x has {len(part.table):,} rows and y {len(targets):,}; they need equally many.")
        rows[name] = _rows(part, inputs if name == "train" else preprocessing.encode(part.table), targets)
        rows[name].target_name = ", ".join(source.targets) if part.y is None else _name_of(part.y)
        if source.weight in part.table.columns and not source.trained:
            rows[name].weights = _weights(part.table, source.weight, preprocessing.mark_of(part.table))

    notes = [*_notes_on_rows(parts, source.targets), *preprocessing.notes(), *labels.notes]
    if not source.trained:
        _add_groups_and_times(rows["train"], first.table, source, preprocessing.mark_of(first.table))
        if source.wild_targets == "drop" and source.encoder == "robust" and not labels.task.probabilistic:
            rows["train"], more = _without_wild_targets(rows["train"], first.table)
            notes += more
    return Dataset(
        task=labels.task, preprocessing=preprocessing, notes=tuple(notes), rows_given=len(first.whole), **rows
    )


def _learn_columns(
    part: Part, source: TableSource, dialect: Dialect, given: Given
) -> tuple[TablePreprocessing, Tensor]:
    """The preprocessing, and the part's prepared rows."""
    table = part.table
    targets = source.targets if part.y is None else _columns_equal_to(part.y, table)
    unused = {*targets, *source.ignore, source.group, source.weight}
    # By name, so that the order of a file's columns changes nothing.
    features = sorted(name for name in table.columns if name not in unused)
    numeric = [*source.numeric]
    if source.time in features and as_numbers(table.columns[source.time]):
        numeric.append(source.time)
    stated = Stated(numeric=numeric, categorical=source.categorical, text=source.texts)
    witnesses = part.numbers | ({source.weight: NumberColumn(table.columns[source.weight])} if source.weight else {})
    preprocessing: TablePreprocessing
    if source.encoder == "plain":
        preprocessing = PlainColumns.learn(table, features, list(witnesses), source.categorical, dialect)
        _require_features(preprocessing.names, table, Kinds())
        return preprocessing, preprocessing.encode(table)

    kinds = find_kinds(table, features, witnesses, stated, dialect)
    if part.y is not None:
        kinds.left_out |= dict.fromkeys(targets, "is the target")
    schema = make_schema(table, kinds, dialect)
    _require_features(schema.names, table, kinds)
    if hasattr(given.x, "columns"):
        schema = attrs.evolve(
            schema, order=[name for name in table.columns if part.y is not None or name not in targets]
        )
    return Columns.of(schema), torch.from_numpy(schema.encode(table, kinds.numbers | kinds.dates))


def _require_features(names: Sequence[str], table: Table, kinds: Kinds) -> None:
    if not names:
        reasons = "".join(f" The column {name!r} {reason}." for name, reason in kinds.left_out.items())
        remedy = reasons or " If its delimiter was misread, set data.delimiter."
        raise UsageError(f"{table.source} has no column to predict from.{remedy}")


def _name_of(y: Any) -> str | None:
    return None if getattr(y, "name", None) in (None, "") else str(y.name)


def _columns_equal_to(y: Any, table: Table) -> list[str]:
    """The column that y was taken from, if it was left in the table."""
    name = _name_of(y)
    if name is None or name not in table.columns:
        return []
    return [name] if np.array_equal(table.columns[name].to_numpy(zero_copy_only=False), np.asarray(y)) else []


def _labels(parts: Mapping[str, Part], names: Sequence[str], preprocessing: TablePreprocessing, given: Given) -> Labels:
    """The first part that holds its own target decides whether that is numbers or text."""
    holding = [part for part in parts.values() if part.y is None]
    types = {}
    for name in names if holding else ():
        table, numbers = holding[0].table, holding[0].numbers.get(name)
        types[name] = label_type(table.columns[name], numbers, preprocessing.mark_of(table) or ".", given.task)
    found: dict[str, Any] = {}
    for part_name, part in parts.items():
        if part.y is not None:
            found["y" if part_name == "train" else f"the {part_name} labels"] = part.y
            continue
        mark = preprocessing.mark_of(part.table)
        columns = {
            name: read_labels(part.table, name, kind, mark, part.numbers.get(name)) for name, kind in types.items()
        }
        for name, values in columns.items():
            refuse_total_row(part.table, name, values)
        what = f"the {'' if part_name == 'train' else f'{part_name} '}target {', '.join(map(repr, names))}"
        found[what] = columns if len(columns) > 1 else columns[names[0]]
    return encode_labels(found, given.task)


def _rows(part: Part, inputs: Tensor, targets: Tensor) -> TableRows:
    """Rows keep the numbers that they have in the whole table, so that held-out answers line up with it."""
    if len(part.kept) == len(part.whole):
        return TableRows(inputs, targets, part.whole)
    kept = torch.from_numpy(part.kept)

    def spread(values: Tensor) -> Tensor:
        return values.new_zeros(len(part.whole), *values.shape[1:]).index_copy_(0, kept, values)

    return TableRows(spread(inputs), spread(targets), part.whole).subset(kept)


def _weights(table: Table, name: str, mark: Mark | None) -> Tensor:
    weights = read_numbers(table, name, mark)
    if (wrong := ~(weights >= 0)).any():
        cell = table.describe_cell(name, int(wrong.argmax()))
        raise UsageError(f"{table.source}: the weights in {name!r} must be numbers of 0 or more, but {cell}.")
    return read_weights(weights, len(table), f"the column {name!r}")


def _add_groups_and_times(rows: Rows, table: Table, source: TableSource, mark: Mark | None) -> None:
    if source.group:
        labels = as_text(filled_text(table.columns[source.group])).to_numpy(zero_copy_only=False)
        rows.groups = number_groups(labels, len(table))
    if source.time:
        if (dates := find_dates(table.columns[source.time])) is not None:
            day_first = find_day_first(dates) if source.day_first is None else source.day_first
            times = read_dates(table, source.time, day_first, dates)
        elif as_numbers(table.columns[source.time]):
            times = read_numbers(table, source.time, mark)
        else:
            raise UsageError(f"{table.source}: data.time names {source.time!r}, which holds neither dates nor numbers.")
        if (missing := np.isnan(times)).any():
            raise UsageError(
                f"{table.source}: {table.place(int(missing.argmax()))} has no {source.time!r} to split by."
            )
        rows.times = torch.tensor(times)


def _without_wild_targets(rows: Rows, table: Table) -> tuple[Rows, list[str]]:
    columns = rows.targets.reshape(len(rows), -1).T.numpy()
    wild = np.any([wild_values(column) for column in columns], 0)
    if not wild.any():
        return rows, []
    named = [
        f"{table.place(row)} ({max(columns[:, row], key=abs):,.10g})" for row in np.flatnonzero(wild)[:_MOST_NAMED]
    ]
    more = f" and {wild.sum() - len(named):,} more" if wild.sum() > len(named) else ""
    note = (
        f"These targets are so far from all others that their rows are left out: {', '.join(named)}{more}. "
        'If they are no mistakes, set data.wild_targets to "keep".'
    )
    return rows.subset(torch.from_numpy(np.flatnonzero(~wild))), [note]


def _notes_on_rows(parts: Mapping[str, Part], targets: Sequence[str]) -> list[str]:
    notes = []
    for name, part in parts.items():
        if missing := len(part.whole) - len(part.table):
            rows = "rows" if name == "train" else f"{name} rows"
            wanted = " or no ".join(map(repr, targets))
            notes.append(f"{missing:,} of {len(part.whole):,} {rows} have no {wanted}, and are left out.")
    return notes
