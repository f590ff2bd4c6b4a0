"""The cells of a CSV or Parquet file, as text. DuckDB finds the dialect."""

import glob
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import attrs

from ensemblekit.errors import UsageError, suggest
from ensemblekit.extras import require

_ROWS_AT_A_TIME = 20_000
_EVERY_CELL = """
    from read_csv(
        $name, encoding = $encoding, delim = $delimiter, quote = '"', escape = '"', comment = '',
        header = false, skip = 0, all_varchar = true, null_padding = true, parallel = false
    )
"""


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
    first_row: int = 1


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
            yield Cells(columns, str(path), dialect.decimal, None if delimiter == ";" else ".", seen + 1)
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
                rows, values = [], {"name": name, "encoding": dialect.encoding}
                sniff = "select Delimiter from sniff_csv($name, encoding = $encoding, ignore_errors = true)"
                delimiter = dialect.delimiter or database.execute(sniff, values).fetchall()[0][0]
                database.execute(_EVERY_CELL, values | {"delimiter": delimiter})
            while rows := rows + database.fetchmany(_ROWS_AT_A_TIME):
                stripped = ([cell.strip() if cell else "" for cell in row] for row in rows)
                if filled := [row for row in stripped if any(row)]:
                    yield filled, delimiter
                rows = []
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("Possible")[0].split())[:300]
        raise UsageError(
            f"{path} cannot be read as a table: {cause} Save it as UTF-8, or state data.encoding or data.delimiter."
        ) from None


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
