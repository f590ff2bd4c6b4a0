"""The preprocessing that a training table calls for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import torch
from torch import Tensor

from ensemblekit import Given, UsageError
from ensemblekit_tables.columns import Columns
from ensemblekit_tables.dialect import Dialect
from ensemblekit_tables.kinds import Kinds, Stated, find_kinds
from ensemblekit_tables.labels import name_of
from ensemblekit_tables.numbers import NumberColumn, as_numbers
from ensemblekit_tables.parts import Part
from ensemblekit_tables.plain_columns import PlainColumns
from ensemblekit_tables.preprocessing import TablePreprocessing
from ensemblekit_tables.schema import make_schema
from ensemblekit_tables.table import Table

if TYPE_CHECKING:
    from ensemblekit_tables.source import TableSource


def learn_columns(part: Part, source: TableSource, dialect: Dialect, given: Given) -> tuple[TablePreprocessing, Tensor]:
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


def _columns_equal_to(y: Any, table: Table) -> list[str]:
    """The column that y was taken from, if it was left in the table."""
    name = name_of(y)
    if name is None or name not in table.columns:
        return []
    return [name] if np.array_equal(table.columns[name].to_numpy(zero_copy_only=False), np.asarray(y)) else []
