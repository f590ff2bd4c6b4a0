"""The cells of a CSV or Parquet file, as text. DuckDB finds the dialect."""

import glob
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import attrs

from ensemblekit import UsageError, require, suggest

_ROWS_AT_A_TIME = 20_000
_SPARE_COLUMNS = 4


@attrs.frozen(kw_only=True)
class Dialect:
    """What the user has stated. The rest is found from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"


class Cells(NamedTuple):
    """Some rows of a table by column, with "" for an empty cell.

    decimal: the mark if it is known, and `likely_decimal` the one that is safe to assume where numbers fit both.
    """

    columns: dict[str, list[str]]
    source: str
    decimal: str | None = None
    likely_decimal: str | None = "."
    row_numbers: Sequence[int] = range(1, sys.maxsize)


def read_cells(path: Path, wanted: Collection[str], dialect: Dialect) -> Iterator[Cells]:
    """The header is the first row that names all of `wanted`. Rows above it, and blank ones, are passed over."""
    header: list[str] | None = None
    seen = 0
    for rows, delimiter in _read_rows(path, dialect):
        if header is None:
            place = _find_header(rows, wanted, path)
            header, rows = rows[place], rows[place + 1 :]
        if rows := [row for row in rows if row != header]:
            _check_widths(header, rows, path, seen)
            # A column with no heading is a spreadsheet's padding, or a data frame's index.
            columns = {name: list(cells) for name, cells in zip(header, zip(*rows, strict=True), strict=True) if name}
            yield Cells(
                columns, str(path), dialect.decimal, None if delimiter == ";" else ".", range(seen + 1, sys.maxsize)
            )
            seen += len(rows)
    if not seen:
        raise UsageError(f"{path} has no rows.")


def _read_rows(path: Path, dialect: Dialect) -> Iterator[tuple[list[list[str]], str | None]]:
    """Batches of rows that are not blank, each with the file's delimiter."""
    require("tables", "duckdb")
    import duckdb

    name = glob.escape(str(path.absolute()))
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("set enable_progress_bar = false")
            if path.suffix.lower() == ".parquet":
                database.execute("select columns(*)::varchar from read_parquet(?)", [name])
                rows, delimiter = [tuple(column[0] for column in database.description)], None
            else:
                rows, delimiter = [], _open_csv(database, name, dialect)
            while rows := rows + database.fetchmany(_ROWS_AT_A_TIME):
                stripped = ([normalize("NFC", cell.strip()) if cell else "" for cell in row] for row in rows)
                if filled := [row for row in stripped if any(row)]:
                    yield filled, delimiter
                rows = []
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("Possible")[0].split())[:300]
        raise UsageError(
            f"{path} cannot be read as a table: {cause} Save it as UTF-8, or state data.encoding or data.delimiter."
        ) from None


def _open_csv(database: Any, name: str, dialect: Dialect) -> str:
    """Selects every cell of every row, and gives the delimiter. Spare columns catch rows that are too long."""
    given = {"encoding": dialect.encoding} | ({"delim": dialect.delimiter} if dialect.delimiter else {})
    stated = ", ".join(f"{key} = ${key}" for key in given)
    sniff = f"select Delimiter, len(Columns) from sniff_csv($name, {stated}, ignore_errors = true, strict_mode = false)"
    delimiter, width = database.execute(sniff, {"name": name, **given}).fetchone()
    columns = {f"column{place}": "varchar" for place in range(width + _SPARE_COLUMNS)}
    database.execute(
        """from read_csv($name, encoding = $encoding, delim = $delim, columns = $columns, auto_detect = false,
        header = false, quote = '"', escape = '"', null_padding = true, strict_mode = false, parallel = false)""",
        {"name": name, "encoding": dialect.encoding, "delim": delimiter, "columns": columns},
    )
    return str(delimiter)


def _find_header(rows: list[list[str]], wanted: Collection[str], path: Path) -> int:
    top = rows[:50]
    place = max(range(len(top)), key=lambda n: (len(set(wanted) & set(top[n])), sum(map(bool, top[n])) > 1))
    names = [name for name in top[place] if name]
    if missing := [name for name in wanted if name not in names]:
        raise UsageError(f"{path} has no column {missing[0]!r}. {suggest(missing[0], names[:200])}")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"{path} has two columns called {repeated[0]!r}.")
    return place


def _check_widths(header: list[str], rows: list[list[str]], path: Path, seen: int) -> None:
    width = max(place for place, name in enumerate(header) if name) + 1
    if width < len(header):
        for number, row in enumerate(rows, seen + 1):
            if any(row[width:]):
                raise UsageError(f"{path}: row {number} has more cells than the header. Is a delimiter left unquoted?")
