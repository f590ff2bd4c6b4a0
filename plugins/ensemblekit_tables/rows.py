"""A table's rows, which keep their cells for other models and for the report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from ensemblekit import TensorRows
from ensemblekit_tables.table import Table, as_text

_MOST_COLUMNS_SHOWN = 100
_LONGEST_CELL_SHOWN = 200


class TableRows(TensorRows):
    """`inputs` and `targets` have a row for each of the table's."""

    def __init__(self, inputs: Tensor, targets: Tensor, table: Table) -> None:
        super().__init__(inputs, targets)
        self._table = table

    def raw(self) -> Iterator[Any]:
        yield self._table.take(self.index.numpy())

    def cells(self, places: Tensor) -> list[tuple[str, dict[str, str]]]:
        table = self._table.take(np.asarray(self.index[places]))
        columns = {name: as_text(table.columns[name]).to_pylist() for name in list(table.columns)[:_MOST_COLUMNS_SHOWN]}
        return [
            (table.place(row), {name: cells[row][:_LONGEST_CELL_SHOWN] for name, cells in columns.items()})
            for row in range(len(table))
        ]
