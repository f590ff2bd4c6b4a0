"""Datasets from tables."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from torch import Tensor

from ensemblekit import limits
from ensemblekit.data.columns import Columns, category
from ensemblekit.data.dataset import Dataset
from ensemblekit.data.labels import TaskKind, encode_labels
from ensemblekit.data.numbers import find_decimal_mark, looks_numeric, read_numbers
from ensemblekit.data.rows import TensorRows, number_groups
from ensemblekit.data.table_files import Cells, Dialect, read_cells
from ensemblekit.errors import UsageError


class TableRows(TensorRows):
    """Keeps the cells too, for a model that encodes them in its own way."""

    def __init__(self, inputs: Tensor, targets: Tensor, cells: Cells) -> None:
        super().__init__(inputs, targets)
        self._cells = cells

    def raw(self) -> Iterator[Any]:
        yield _select(self._cells, self.index.tolist())


def dataset_from_table(
    path: Path,
    dialect: Dialect,
    *,
    target: str,
    kind: TaskKind | None,
    group: str | None,
    categorical: Sequence[str],
    ignore: Sequence[str],
) -> Dataset:
    unused = [target, *ignore, *([group] if group else [])]
    cells, *more = read_cells(path, [*unused, *categorical], dialect)
    for part in more:
        for name, column in part.columns.items():
            cells.columns[name] += column
    numeric = [
        name for name, own in cells.columns.items() if name not in (*categorical, *unused[1:]) and looks_numeric(own)
    ]
    mark = find_decimal_mark(cells, numeric)
    cells = cells._replace(decimal=mark)
    numbers = {name: read_numbers(cells, name, mark) for name in numeric}

    notes = []
    labels, labelled = _labels(cells.columns[target], numbers.pop(target, None))
    if len(labelled) < len(labels):
        notes.append(f"{len(labels) - len(labelled):,} of {len(labels):,} rows have no {target!r}, and are left out.")
    if not len(labelled):
        raise UsageError(f"{path}: the column {target!r} is empty.")
    task, (targets,) = encode_labels({f"the column {target!r}": labels[labelled]}, kind)

    categories = {}
    for name in sorted(cells.columns.keys() - {*numbers, *unused}):
        counts = Counter(map(category, cells.columns[name]))
        if name not in categorical and len(counts) > max(20, len(labels) / 2):
            notes.append(f"The column {name!r} is text that seldom repeats, such as names or dates, and is left out.")
        else:
            categories[name] = sorted(value for value, _ in counts.most_common(limits.CATEGORIES))
    if not (numbers or categories):
        raise UsageError(
            f"{path} has no column to predict {target!r} from. If its delimiter was misread, set data.delimiter."
        )

    scales = {name: _origin_and_unit(numbers[name]) for name in sorted(numbers)}
    preprocessing = Columns(scales, categories, attrs.asdict(dialect))
    cells = _select(cells, labelled.tolist())
    rows = TableRows(preprocessing.encode(cells), targets, cells)
    if group:
        rows.groups = number_groups(cells.columns[group], len(rows))
    return Dataset(task=task, preprocessing=preprocessing, train=rows, notes=tuple(notes))


def _labels(cells: list[str], numbers: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The labels, as numbers or booleans if that is what they are, and the places of the rows that have one."""
    if numbers is not None and not any(len(cell) > 1 and cell[0] == "0" and cell.isdecimal() for cell in set(cells)):
        filled = np.nan_to_num(numbers)
        whole = (filled == filled.round()).all() and np.abs(filled).max() < 2**53
        return filled.astype(np.int64) if whole else filled, np.flatnonzero(~np.isnan(numbers))
    texts = np.array([category(cell) for cell in cells])
    return texts == "true" if set(texts) <= {"true", "false", ""} else texts, np.flatnonzero(texts != "")


def _origin_and_unit(numbers: np.ndarray) -> tuple[float, float]:
    """Only rounding depends on these, so they may come from all rows."""
    origin = float(np.nanmedian(numbers))
    return origin, float(np.nanmax(np.abs(numbers - origin))) or 1.0


def _select(cells: Cells, rows: list[int]) -> Cells:
    return cells._replace(columns={name: [column[row] for row in rows] for name, column in cells.columns.items()})
