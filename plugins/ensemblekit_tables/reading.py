"""The one way from a file or a frame to a Table, in training and in prediction."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from ensemblekit import UsageError
from ensemblekit_tables.csv_files import read_csv
from ensemblekit_tables.dialect import Dialect
from ensemblekit_tables.excel_files import read_excel
from ensemblekit_tables.frames import from_frame
from ensemblekit_tables.table import Table


def read_table(raw: Any, wanted: Collection[str], dialect: Dialect, *, others: bool = True) -> Table:
    """A table that has the `wanted` columns. Without `others`, the rest may be left unread."""
    only = None if others else wanted
    if isinstance(raw, Table):
        table = raw
    elif isinstance(raw, str | PathLike):
        table = _read_file(Path(raw), wanted, dialect, only)
        if not len(table):
            raise UsageError(f"{raw} has no rows.")
    else:
        table = from_frame(raw, "the table", only)
    table.require(wanted)
    return table


def _read_file(path: Path, wanted: Collection[str], dialect: Dialect, only: Collection[str] | None) -> Table:
    if not path.is_file():
        raise UsageError(f"{path} is not a file.")
    try:
        if path.suffix.lower() == ".parquet":
            # ParquetFile, because `read_table` would take a folder called y=7 for a column.
            with pyarrow.parquet.ParquetFile(path) as file:
                read = file.read()
            index = [name for name in read.column_names if name.startswith("__index_level_")]
            return from_frame(read.drop_columns(index), str(path), only)
        if path.suffix.lower() == ".xlsx":
            return read_excel(path, wanted)
        return read_csv(path, wanted, dialect.delimiter, dialect.encoding)
    except (OSError, pa.ArrowException) as error:
        raise UsageError(f"{path} cannot be read as a table: {error}") from None
