"""CSV files, as columns of text."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ensemblekit import UsageError
from ensemblekit_tables.headers import ROWS_SEARCHED, clean_names, header_score, refuse_repeats
from ensemblekit_tables.table import Table, as_mask, as_text, whole
from ensemblekit_tables.threads import for_each

_DELIMITERS = (",", ";", "\t", "|")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*$')
_BYTE_ORDER_MARK = "\N{BYTE ORDER MARK}"
_FIRST_LOOK = 1000
_FEW_VALUES = 100


class _Header(NamedTuple):
    """`lines` counts those up to the header's last, and `size` their bytes."""

    names: list[str]
    delimiter: str
    lines: int
    size: int


def read_csv(path: Path, wanted: Collection[str], delimiter: str | None, encoding: str) -> Table:
    """The header is the first row that names most of `wanted`. A row of empty cells counts, and a blank line not."""
    try:
        with pa.transcoding_input_stream(pa.input_stream(path), encoding, "utf-8") as stream:
            content = stream.read_buffer()
        header = _find_header(list(islice(_lines(content), ROWS_SEARCHED)), wanted, delimiter)
        refuse_repeats(header.names, str(path))
        body = _without_last_line_ends(content[header.size :])
        cells, lines = _read_even_rows(body, header) or _read_uneven_rows(body, header, path)
    except UnicodeError as error:
        raise UsageError(
            f"{path} is not {encoding} text: {error}. Save it as UTF-8, or state data.encoding, such as "
            '"cp1252" for a CSV file from Excel on Windows, or "utf-16".'
        ) from None

    # A column with no heading is a data frame's index, or a spreadsheet's padding.
    named = {name: column for name, column in zip(header.names, cells, strict=True) if name}
    columns = for_each(lambda name: _compact(named[name]), named, len(lines))
    table = Table(columns=columns, source=str(path), places=lines, unit="line", delimiter=header.delimiter)
    for name, column in zip(reversed(header.names), reversed(cells), strict=True):
        if name:
            break
        if (filled := as_mask(pc.not_equal(as_text(column), ""))).any():
            raise _too_many_cells(path, lines[filled.argmax()])
    return _without_repeated_headers(table)


def _lines(content: pa.Buffer) -> Iterator[str]:
    return io.TextIOWrapper(pa.BufferReader(content), "utf-8", newline="")


def _find_header(top: list[str], wanted: Collection[str], delimiter: str | None) -> _Header:
    sizes = [len(line.encode()) for line in top]
    top = [line.removeprefix(_BYTE_ORDER_MARK) for line in top]
    skipped = 0
    if top and (hint := _EXCEL_HINT.match(top[0])):
        delimiter, skipped = delimiter or hint.group(1), 1
    best, best_score = _Header([], delimiter or ",", 0, sum(sizes)), (0, False, -len(top), 0)
    for candidate in [delimiter] if delimiter else _DELIMITERS:
        reader = csv.reader(top[skipped:], delimiter=candidate)
        try:
            for cells in reader:
                lines = skipped + reader.line_num
                score = (*header_score(cells, wanted), -lines, len(cells))
                if cells and score > best_score:
                    best, best_score = _Header(clean_names(cells), candidate, lines, sum(sizes[:lines])), score
        except csv.Error:
            continue  # Under a wrong delimiter, a long line is one cell that passes the module's limit.
    return best


def _without_last_line_ends(body: pa.Buffer) -> pa.Buffer:
    end = len(body)
    while end and body[end - 1] in b"\r\n":
        end -= 1
    return body[:end]


def _read_even_rows(body: pa.Buffer, header: _Header) -> tuple[list[pa.Array], np.ndarray] | None:
    """The columns and each row's line, if every line is one row of the header's width."""
    names = [str(place) for place in range(len(header.names))]
    quotes, line_ends = for_each(partial(_count, body), '"\n', len(body) // 100).values()
    try:
        read = pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(2**20, 2**16 * len(names))),
            pyarrow.csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=quotes > 0),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(read) != line_ends + 1:
        return None
    return read.columns, header.lines + 1 + np.arange(len(read))


def _count(content: pa.Buffer, character: str) -> int:
    parts = np.array_split(np.frombuffer(content, np.uint8), len(content) // 2**18 + 1)
    return sum(int(np.count_nonzero(part == ord(character))) for part in parts)


def _read_uneven_rows(body: pa.Buffer, header: _Header, path: Path) -> tuple[list[pa.Array], np.ndarray]:
    """Arrow can neither fill up a short row, nor tell a cell of several lines from a quote that is never closed."""
    width = len(header.names)
    reader = csv.reader(_lines(body), delimiter=header.delimiter, strict=True)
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


def _compact(column: pa.Array) -> pa.Array:
    """A long column of few values keeps each once, so that it is not searched again by all that reads it."""
    if len(column) <= _FIRST_LOOK or len(column[:_FIRST_LOOK].unique()) > _FEW_VALUES:
        return column
    return whole(column.fill_null("").dictionary_encode())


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
