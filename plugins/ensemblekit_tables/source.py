"""The data source `table`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ensemblekit import DataSource, TaskKind, Train, component

if TYPE_CHECKING:
    from ensemblekit import Dataset, Preprocessing


@component
class Table(DataSource):
    """A .csv, .tsv, .txt or .parquet file with a header.

    target: the column to predict.
    task: by default regression if the target has fractions, and classification otherwise.
    categorical: columns that are categories although they look like numbers.
    ignore: columns to leave out.
    group: a column whose rows of one value stay on one side of every split.
    delimiter, decimal: found from the file by default.
    """

    name = "table"

    path: Path
    target: str
    task: TaskKind | None = None
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    group: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Literal["utf-8", "utf-16", "latin-1"] = "utf-8"

    @classmethod
    def reads(cls, path: Path) -> bool:
        return path.suffix.lower() in (".csv", ".tsv", ".txt", ".parquet")

    @classmethod
    def preprocessing_of(cls, kind: str) -> type[Preprocessing] | None:
        from ensemblekit_tables.columns import Columns

        return Columns if kind == Columns.kind else None

    def build(self, train: Train) -> Dataset:
        from ensemblekit_tables.table_files import Dialect
        from ensemblekit_tables.tables import dataset_from_table

        return dataset_from_table(
            self.path,
            Dialect(delimiter=self.delimiter, decimal=self.decimal, encoding=self.encoding),
            target=self.target,
            kind=self.task,
            group=self.group,
            categorical=self.categorical,
            ignore=self.ignore,
        )
