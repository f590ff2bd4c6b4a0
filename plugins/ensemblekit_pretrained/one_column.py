"""A table of which one column is the input."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from ensemblekit import Rows, UsageError
from ensemblekit_tables.dialect import Dialect, Mark
from ensemblekit_tables.preprocessing import TablePreprocessing
from ensemblekit_tables.source import TableSource
from ensemblekit_tables.table import Table, as_text


class OneColumn(TablePreprocessing):
    def __init__(self, column: str, dialect: Mapping[str, Any]) -> None:
        super().__init__()
        self.names, self.dialect = [column], Dialect(**dialect)
        self._notes: list[str] = []

    def settings(self) -> dict[str, Any]:
        return {"column": self.names[0], "dialect": attrs.asdict(self.dialect)}

    def fit(self, rows: Rows) -> None:
        """There is nothing to learn."""

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared

    def mark_of(self, table: Table) -> Mark | None:
        return self.dialect.decimal

    def notes(self) -> list[str]:
        return self._notes


def find_column(table: Table, source: TableSource, option: str, suits: Callable[[pa.Array], pa.Array]) -> str:
    """The one that `data.option` names; or else the only free one, or the only one most of whose filled cells suit."""
    if source.texts:
        return source.texts[0]
    free = [name for name in table.columns if name not in (*source.targets, source.time, source.weight, source.group)]

    def is_suited(name: str) -> bool:
        cells = as_text(table.columns[name])
        return bool(suits(cells).true_count > pc.not_equal(cells, "").true_count / 2)

    found = free if len(free) == 1 else list(filter(is_suited, free))
    if len(found) != 1:
        choice = ", ".join(map(repr, (found or free)[:20])) or "no other"
        raise UsageError(
            f"say which column of {table.source} holds the {option}s, by --set data.{option}=COLUMN. It has {choice}."
        )
    return found[0]
