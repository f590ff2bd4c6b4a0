"""CSV files, as columns of text."""

import csv
import io
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ensemblekit import UsageError
from ensemblekit_tables.headers import ROWS_SEARCHED, clean_names, header_score, refuse_repeats
from ensemblekit_tables.table import Table, as_mask, as_text

_DELIMITERS = (",", ";", "\t", "|")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class _Header(NamedTuple):
    """`lines` counts those up to the header's last, and `end` their characters."""

    names: list[str]
    delimiter: str
    lines: int
    end: int


def read_csv(path: Path, wanted: Collection[str], delimiter: str | None, encoding: str) -> Table:
    """The header is the first row that names most of `wanted`. A row of empty cells counts, and a blank line not."""
    text = _read_text(path, encoding)
    header = _find_header(text, wanted, delimiter)
    refuse_repeats(header.names, str(path))
    cells, lines = _read_even_rows(text, header) or _read_uneven_rows(text, header, path)

    # A column with no heading is a data frame's index, or a spreadsheet's padding.
    columns = {name: column for name, column in zip(header.names, cells, strict=True) if name}
    table = Table(columns=columns, source=str(path), places=lines, unit="line", delimiter=header.delimiter)
    for name, column in zip(reversed(header.names), reversed(cells), strict=True):
        if name:
            break
        if (filled := as_mask(pc.not_equal(as_text(column), ""))).any():
            raise _too_many_cells(path, lines[filled.argmax()])
    return _without_repeated_headers(table)


def _read_text(path: Path, encoding: str) -> str:
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding) as file:
            return file.read().removeprefix("\N{BYTE ORDER MARK}")
    except UnicodeError as error:
        raise UsageError(
            f"{path} is not {encoding} text: {error}. Save it as UTF-8, or state data.encoding, such as "
            '"cp1252" for a CSV file from Excel on Windows, or "utf-16".'
        ) from None


def _find_header(text: str, wanted: Collection[str], delimiter: str | None) -> _Header:
    top = [line.group() for line in islice(_LINE.finditer(text), ROWS_SEARCHED)]
    if hint := _EXCEL_HINT.match(text):
        delimiter = delimiter or hint.group(1)
    skipped = 1 if hint else 0
    best, best_score = _Header([], delimiter or ",", 0, len(text)), (0, False, -len(top), 0)
    for candidate in [delimiter] if delimiter else _DELIMITERS:
        reader = csv.reader(top[skipped:], delimiter=candidate)
        try:
            for cells in reader:
                lines = skipped + reader.line_num
                score = (*header_score(cells, wanted), -lines, len(cells))
                if cells and score > best_score:
                    best, best_score = _Header(clean_names(cells), candidate, lines, sum(map(len, top[:lines]))), score
        except csv.Error:
            continue  # Under a wrong delimiter, a long line is one cell that passes the module's limit.
    return best


def _read_even_rows(text: str, header: _Header) -> tuple[list[pa.Array], np.ndarray] | None:
    """The columns and each row's line, if every line is one row of the header's width."""
    names = [str(place) for place in range(len(header.names))]
    try:
        read = pyarrow.csv.read_csv(
            pa.py_buffer(text.encode())[len(text[: header.end].encode()) :],
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(2**20, 100 * header.end)),
            pyarrow.csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    last_cell = read.columns[-1][-1].as_py() if len(read) else None
    if len(read) != text.count("\n", header.end, _end_of_last_line(text)) + 1 or "\n" in (last_cell or ""):
        return None
    return read.columns, header.lines + 1 + np.arange(len(read))


def _read_uneven_rows(text: str, header: _Header, path: Path) -> tuple[list[pa.Array], np.ndarray]:
    """Arrow can neither fill up a short row, nor tell a cell of several lines from a quote that is never closed."""
    width = len(header.names)
    reader = csv.reader(
        io.StringIO(text[header.end : _end_of_last_line(text)]), delimiter=header.delimiter, strict=True
    )
    rows, lines = [], []
    line = header.lines + 1
    try:
        for cells in reader:
            if len(cells) > width and any(cell.strip() for cell in cells[width:]):
                raise _too_many_cells(path, line)
            is_blank = len(cells) <= 1 and not "".join(cells).strip()
            if width == 1 or not is_blank:
                rows.append(cells if len(cells) == width else (cells + [""] * width)[:width])
                lines.append(line)
            line = header.lines + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{path}: a quote on line {line} is not closed where its cell ends ({error}). Close it, or write a quote "
            'within a cell twice, as in "5"" disk".'
        ) from None
    cells_by_row = pa.array(rows, pa.large_list(pa.large_string()))
    return [pc.list_element(cells_by_row, place) for place in range(width)], np.array(lines, np.int64)


def _end_of_last_line(text: str) -> int:
    end = len(text)
    while text.endswith("\n", 0, end):
        end -= 1
    return end


def _too_many_cells(path: Path, line: int) -> UsageError:
    return UsageError(f"{path}: line {line} has more cells than the header. Is a delimiter left unquoted?")


def _without_repeated_headers(table: Table) -> Table:
    """Files that were joined end to end have their header again. In a table of one column it may be a value."""
    if len(table.columns) < 2:
        return table
    repeated = np.ones(len(table), bool)
    for name, column in table.columns.items():
        repeated &= as_mask(pc.equal(column, name))
        if not repeated.any():
            return table
    return table.take(np.flatnonzero(~repeated))
