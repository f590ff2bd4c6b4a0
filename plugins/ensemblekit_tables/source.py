"""The data source `table`."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import attrs

from ensemblekit import UNSAVED, DataSource, Given, TaskKind, Train, UsageError, component, evolve, require

if TYPE_CHECKING:
    from ensemblekit import Dataset, Preprocessing

_TEXT_ENDINGS = (".csv", ".tsv", ".txt")
_ENDINGS = (*_TEXT_ENDINGS, *(f"{ending}.gz" for ending in _TEXT_ENDINGS), ".parquet", ".xlsx")


@component
class TableSource(DataSource):
    """A CSV, TSV, Parquet or .xlsx file with a header, or a pandas, Polars or Arrow frame.

    target: the column to predict, or a list of them.
    task: by default regression if the target has fractions, and classification otherwise. With train.metric = "rmsle",
        regression becomes "log_regression".
    test: a second, labelled file, for the final figures.
    time: a column of dates or numbers. Test and validation rows are then the latest, and each fold is a span of time.
    weight: a column that says how much each row counts.
    group: a column whose rows of one value stay on one side of every split.
    numeric: columns that are numbers to learn from, although they look like row numbers.
    categorical: columns that are categories, although they look like numbers, dates or names.
    text: columns of free text. By default, those of several words that seldom repeat.
    ignore: columns to leave out.
    delimiter, decimal: found from the file by default.
    day_first: whether 1/2/2024 is in February. By default the column's other dates must tell.
    encoding: that of a text file, by any name that Python knows, such as "cp1252" or "utf-16".
    wild_targets: what becomes of the rare row whose target is so far from all others that it must be a mistake.
    encoder: "plain" is standardised numbers and one-hot categories, with no dates or text. Runs of format 1 have it.
    """

    name = "table"

    path: Path | None = None
    target: str | tuple[str, ...] | None = None
    task: TaskKind | None = None
    test: Path | None = None
    time: str | None = None
    weight: str | None = None
    group: str | None = None
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    text: str | tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    encoding: str = "utf-8"
    wild_targets: Literal["drop", "keep"] = "drop"
    encoder: Literal["robust", "plain"] = "robust"
    trained: Any = attrs.field(default=None, eq=False, repr=False, metadata=UNSAVED)

    def __attrs_post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f'there is no encoding {self.encoding!r}; try "utf-8", "cp1252" or "utf-16"') from None
        if self.delimiter is not None and (len(self.delimiter) != 1 or not self.delimiter.isascii()):
            raise ValueError('delimiter must be one ASCII character, such as ";" or "\\t"')

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target or ()

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text,) if isinstance(self.text, str) else self.text

    @classmethod
    def reads(cls, path: Path) -> bool:
        return path.name.lower().endswith(_ENDINGS)

    @classmethod
    def takes(cls, x: Any) -> bool:
        return hasattr(x, "columns")

    @classmethod
    def preprocessing_of(cls, kind: str) -> type[Preprocessing] | None:
        if kind not in ("columns", "table"):
            return None
        require("tables", "pyarrow")
        from ensemblekit_tables.columns import Columns
        from ensemblekit_tables.plain_columns import PlainColumns

        return Columns if kind == Columns.kind else PlainColumns

    def reading_like(self, preprocessing: Preprocessing) -> DataSource:
        return evolve(self, trained=preprocessing) if self.preprocessing_of(preprocessing.kind) else self

    def build(self, train: Train) -> Dataset:
        if self.path is None:
            raise UsageError("the table needs a file: pass --data, or set data.path.")
        return self.build_from(Given(x=self.path), train)

    def build_from(self, given: Given, train: Train) -> Dataset:
        require("tables", "pyarrow")
        from ensemblekit_tables.dataset import dataset_from_table

        task = given.task or self.task
        if train.metric is not None and train.metric.name == "rmsle" and task in (None, "regression"):
            task = "log_regression"
        return dataset_from_table(evolve(given, task=task), self)
