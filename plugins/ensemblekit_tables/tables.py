"""Datasets from tables."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from torch import Tensor

from ensemblekit import Dataset, TaskKind, TensorRows, UsageError, encode_labels, limits, number_groups
from ensemblekit_tables.columns import Columns, category
from ensemblekit_tables.numbers import find_decimal_mark, is_missing, looks_numeric, read_numbers
from ensemblekit_tables.table_files import Cells, Dialect, read_cells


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
    cells, notes = _labelled_rows(cells, target)
    numeric = [
        name for name, own in cells.columns.items() if name not in (*categorical, *unused[1:]) and looks_numeric(own)
    ]
    mark = find_decimal_mark(cells, numeric)
    cells = cells._replace(decimal=mark)
    numbers = {name: read_numbers(cells, name, mark) for name in numeric}
    _refuse_total_row(numbers.get(target), path, target)
    labels = _labels(cells.columns[target], numbers.pop(target, None))
    task, (targets,), assumed = encode_labels({f"the column {target!r}": labels}, kind)
    notes += assumed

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
    rows = TableRows(preprocessing.encode(cells), targets, cells)
    if group:
        rows.groups = number_groups(cells.columns[group], len(rows))
    return Dataset(task=task, preprocessing=preprocessing, train=rows, notes=tuple(notes))


def _labelled_rows(cells: Cells, target: str) -> tuple[Cells, list[str]]:
    column = cells.columns[target]
    numeric = looks_numeric(column)
    kept = [row for row, cell in enumerate(column) if cell and not (numeric and is_missing(cell))]
    if not kept:
        raise UsageError(f"{cells.source}: the column {target!r} is empty.")
    if len(kept) == len(column):
        return cells, []
    return _select(cells, kept), [
        f"{len(column) - len(kept):,} of {len(column):,} rows have no {target!r}, and are left out."
    ]


def _refuse_total_row(values: np.ndarray | None, path: Path, target: str) -> None:
    if (
        values is not None
        and len(values) > 10
        and abs(values[-1]) > np.abs(values[:-1]).max()
        and np.isclose(values[-1], values[:-1].sum(), rtol=1e-4)
    ):
        raise UsageError(f"{path}: the last row's {target!r} is the sum of the others. Remove that row of totals.")


def _labels(cells: list[str], numbers: np.ndarray | None) -> np.ndarray:
    """As numbers or booleans, if that is what they are. Codes with leading zeros stay text."""
    if numbers is not None and not any(len(cell) > 1 and cell[0] == "0" and cell.isdecimal() for cell in set(cells)):
        whole = (numbers == numbers.round()).all() and np.abs(numbers).max() < 2**53
        return numbers.astype(np.int64) if whole else numbers
    texts = [category(cell) for cell in cells]
    return np.array([text == "true" for text in texts] if set(texts) <= {"true", "false"} else texts)


def _origin_and_unit(numbers: np.ndarray) -> tuple[float, float]:
    """Only rounding depends on these, so they may come from all rows."""
    origin = float(np.nanmedian(numbers))
    return origin, float(np.nanmax(np.abs(numbers - origin))) or 1.0


def _select(cells: Cells, rows: list[int]) -> Cells:
    columns = {name: [column[row] for row in rows] for name, column in cells.columns.items()}
    return cells._replace(columns=columns, row_numbers=[cells.row_numbers[row] for row in rows])
