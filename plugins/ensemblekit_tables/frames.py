"""Tables from objects in memory: pandas, Polars and Arrow frames, dicts of columns and lists of dicts."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemblekit import UsageError
from ensemblekit_tables.headers import clean_names, refuse_repeats
from ensemblekit_tables.table import Table, whole


def from_frame(frame: Any, source: str, only: Collection[str] | None = None) -> Table:
    """With `only`, other columns are not converted, provided that the frame has all of these."""
    if isinstance(frame, list) and all(isinstance(row, Mapping) for row in frame):
        names = dict.fromkeys(name for row in frame for name in row)
        frame = {name: [row.get(name) for row in frame] for name in names}
    if isinstance(frame, Mapping) or (hasattr(frame, "columns") and hasattr(frame, "items")):
        columns = list(frame.items())  # pandas too: column by column, so that one of mixed types can become text.
    elif hasattr(frame, "columns") and hasattr(frame, "__arrow_c_stream__"):
        arrow = pa.table(frame)
        columns = list(zip(arrow.column_names, arrow.columns, strict=True))
    else:
        raise UsageError("this model takes a table: a file, a data frame, a dict of columns or a list of dicts.")

    named = list(zip(clean_names([name for name, _ in columns]), (cells for _, cells in columns), strict=True))
    if only is not None and set(only) <= {name for name, _ in named}:
        kept = set(only)
        named = [(name, cells) for name, cells in named if name in kept]
    return from_columns(named, source)


def from_columns(named: Sequence[tuple[str, Any]], source: str) -> Table:
    refuse_repeats([name for name, _ in named], source)
    columns = {name: _as_column(cells) for name, cells in named if name}
    lengths = {len(column) for column in columns.values()}
    if len(lengths) > 1:
        raise UsageError(f"the columns of {source} differ in length.")
    return Table(columns=columns, source=source, places=1 + np.arange(max(lengths, default=0)))


def _as_column(cells: Any) -> pa.Array:
    """What is no number, date or text, such as an interval or a list, becomes text. So does a mixture of types."""
    if isinstance(cells, str) or not hasattr(cells, "__len__"):
        cells = [cells]
    if hasattr(cells, "sparse"):
        cells = cells.sparse.to_dense()
    if hasattr(cells, "to_arrow"):
        cells = cells.to_arrow()
    if hasattr(cells, "detach"):
        cells = cells.detach().cpu().numpy()
    is_arrow = isinstance(cells, pa.Array | pa.ChunkedArray)
    try:
        return _plain(whole(cells if is_arrow else pa.array(cells, from_pandas=True)))
    except (pa.ArrowException, OverflowError):
        values = cells.to_pylist() if is_arrow else cells
        return pa.array([None if cell is None else str(cell) for cell in values], pa.large_string())


def _plain(column: pa.Array) -> pa.Array:
    """As text, integers, floats, booleans or timestamps in UTC."""
    kind = column.type
    if isinstance(kind, pa.ExtensionType):
        raise pa.ArrowTypeError("only the library that made this type knows what its numbers mean")
    if pa.types.is_dictionary(kind):
        return _plain(column.dictionary).take(column.indices)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return column
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column if kind == pa.float32() else column.cast(pa.float64())
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return column.cast(pa.timestamp("us"), safe=False)
    if pa.types.is_duration(kind):
        microseconds = column.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return pc.divide(microseconds.cast(pa.float64(), safe=False), 1e6)
    return column.cast(pa.large_string())
