"""Photos that a table lists by their paths."""

from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from ensemblekit import Dataset, Given, Rows, UsageError, dataset_from_pictures, evolve
from ensemblekit_pretrained.one_column import OneColumn, find_column
from ensemblekit_tables.dataset import dataset_from_table
from ensemblekit_tables.dialect import Dialect
from ensemblekit_tables.parts import Part
from ensemblekit_tables.preprocessing import TablePreprocessing
from ensemblekit_tables.source import TableSource
from ensemblekit_tables.table import Table, as_text


class _Paths(OneColumn):
    """Stands in for the photos while the table's labels are read."""

    def encode(self, table: Table) -> Tensor:
        return torch.zeros(len(table), 1)

    def example(self) -> Tensor:
        return torch.zeros(2, 1)


def dataset_from_list(given: Given, source: TableSource, side: int | None, memory_bytes: float) -> Dataset:
    listed = dataset_from_table(given, source, _learn_paths)
    assert isinstance(listed.preprocessing, _Paths)
    tables = {"train": given.x, "val": given.validation, "test": source.test if given.test is None else given.test}
    parts = {"train": listed.train, "val": listed.validation, "test": listed.test}
    column = listed.preprocessing.names[0]
    paths = {name: _paths(rows, column, tables[name]) for name, rows in parts.items() if rows is not None}
    unlabelled = {name: (own, np.arange(len(own))) for name, own in paths.items()}
    photos = dataset_from_pictures(unlabelled, "regression", side, memory_bytes)

    def labelled(own: Any, rows: Rows | None) -> Any:
        if rows is None:
            return None
        (kept := own.subset(rows.index)).follow(rows)
        return kept

    return evolve(
        listed,
        preprocessing=photos.preprocessing,
        train=labelled(photos.train, listed.train),
        validation=labelled(photos.validation, listed.validation),
        test=labelled(photos.test, listed.test),
    )


def _learn_paths(part: Part, source: TableSource, dialect: Dialect, _: Given) -> tuple[TablePreprocessing, Tensor]:
    paths = _Paths(find_column(part.table, source, "image", _are_photos), attrs.asdict(dialect))
    return paths, paths.encode(part.table)


def _are_photos(cells: pa.Array) -> pa.Array:
    return pc.match_substring_regex(cells, r"\.(jpe?g|png|bmp|gif|tiff?|webp|avif)$", ignore_case=True)


def _paths(rows: Rows, column: str, source: Any) -> list[Path]:
    """One for each row of the table, so that rows keep their numbers. Rows that were left out repeat the first."""
    source = source[0] if isinstance(source, tuple) else source
    folder = Path(source).parent if isinstance(source, str | PathLike) else Path()
    table: Table = next(rows.raw())
    # A list that was made on Windows has backslashes.
    found = [folder / Path(cell.replace("\\", "/")).expanduser() for cell in as_text(table.columns[column]).to_pylist()]
    paths = [found[0]] * (int(rows.index.max()) + 1)
    for place, (number, path) in enumerate(zip(rows.index.tolist(), found, strict=True)):
        if not path.is_file():
            raise UsageError(f"{table.source}: {table.describe_cell(column, place)}, and there is no file {path}.")
        paths[number] = path
    return paths
