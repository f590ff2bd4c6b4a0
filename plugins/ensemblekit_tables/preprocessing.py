"""What the two encodings of a table share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ensemblekit import Preprocessing, UsageError
from ensemblekit_tables.dialect import Dialect, Mark
from ensemblekit_tables.reading import read_table
from ensemblekit_tables.table import Table, as_text


class TablePreprocessing(Preprocessing):
    """Takes a file, a data frame, a dict of columns or a list of dicts, and finds its columns by name.

    names: the columns that a table must have.
    order: the columns of the frame that it was trained on, if any. An array's columns are taken for these.
    """

    names: Sequence[str]
    order: Sequence[str] = ()
    dialect: Dialect

    @property
    def reads(self) -> str:
        return "table"

    @abstractmethod
    def mark_of(self, table: Table) -> Mark | None:
        """The decimal mark to read that table with. With None, each cell must tell its own."""

    @abstractmethod
    def encode(self, table: Table) -> Tensor:
        """The prepared rows."""

    @abstractmethod
    def notes(self) -> list[str]:
        """What the user should know about how the columns are read."""

    def warn(self, prepared: Tensor, source: str) -> None:
        """Of whatever is odd about these rows as a whole."""

    def prepare(self, raw: Any, size: int) -> Iterator[Tensor]:
        table = read_table(self.with_names(raw), self.names, self.dialect, others=False)
        if len(table):
            prepared = self.encode(table)
            self.warn(prepared, table.source)
            yield from prepared.split(size)

    def cells(self, raw: Any, names: Sequence[str]) -> dict[str, list[str]]:
        table = read_table(raw, [*names, *self.names], self.dialect, others=False)
        return {name: as_text(table.columns[name]).to_pylist() for name in names}

    def with_names(self, raw: Any) -> Any:
        """An array as a dict of columns, and anything else as it is."""
        is_nested_list = isinstance(raw, list) and bool(raw) and isinstance(raw[0], list | tuple)
        if not (self.order and (is_nested_list or isinstance(raw, np.ndarray | Tensor))):
            return raw
        array = np.array(raw, object) if is_nested_list else raw
        if array.ndim != 2 or array.shape[1] != len(self.order):
            raise UsageError(
                f"the input has shape {tuple(array.shape)}, but the model takes a table, or (rows, {len(self.order)})."
            )
        return {name: array[:, place] for place, name in enumerate(self.order)}
