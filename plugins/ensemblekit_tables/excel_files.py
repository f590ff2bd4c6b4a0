"""Excel workbooks."""

from collections.abc import Collection
from itertools import zip_longest
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import attrs
import numpy as np

from ensemblekit import UsageError, require
from ensemblekit_tables.frames import from_columns
from ensemblekit_tables.headers import ROWS_SEARCHED, clean_names, header_score
from ensemblekit_tables.table import Table


def read_excel(path: Path, wanted: Collection[str]) -> Table:
    """The first sheet whose header names most of `wanted`. A formula counts as the value that Excel saved for it."""
    require("tables", "openpyxl")
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (BadZipFile, KeyError) as error:
        raise UsageError(f"{path} is not an Excel workbook: {error}") from None
    try:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs save a wrong size, which would cut the sheet off.
        sheet = max(book.worksheets, key=lambda sheet: _find_header(sheet, wanted)[0])
        header_row = _find_header(sheet, wanted)[1]
        header, *rows = list(sheet.iter_rows(min_row=header_row, values_only=True)) or [()]
    finally:
        book.close()

    while rows and all(cell is None for cell in rows[-1]):
        rows.pop()
    columns = list(zip_longest(clean_names(header), *rows))
    table = from_columns([(name, cells) for name, *cells in columns if name], str(path))
    return attrs.evolve(table, places=header_row + 1 + np.arange(len(rows)))


def _find_header(sheet: Any, wanted: Collection[str]) -> tuple[tuple[int, bool], int]:
    """The header's score, and its row as Excel numbers them."""
    scores = [header_score(cells, wanted) for cells in sheet.iter_rows(max_row=ROWS_SEARCHED, values_only=True)]
    return (max(scores), scores.index(max(scores)) + 1) if scores else ((0, False), 1)
