"""From labels as users give them to class numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ensemblekit import limits
from ensemblekit.data.preprocessing import as_array, as_tensor
from ensemblekit.data.rows import Rows
from ensemblekit.errors import UsageError
from ensemblekit.task import Label, Task

TaskKind = Literal["classification", "regression"]


def encode_labels(
    parts: Mapping[str, Any], kind: TaskKind | None = None, class_names: Sequence[str] | None = None
) -> tuple[Task, list[Tensor]]:
    """The task, and the targets (R,) of each named part. Without `kind`, fractional numbers mean regression."""
    columns = {name: _column(labels, name) for name, labels in parts.items()}
    if len({column.dtype.kind == "U" for column in columns.values()}) > 1:
        raise UsageError(f"of {' and '.join(columns)}, one holds text and the other numbers.")
    labels = np.concatenate(list(columns.values()))
    if (kind or _guess_kind(labels)) == "regression":
        return Task(), [as_tensor(column, name).float() for name, column in columns.items()]

    classes, numbers = np.unique(labels, return_inverse=True)
    if len(classes) > limits.CLASSES:
        raise UsageError(f"there are {len(classes):,} classes; the limit is {limits.CLASSES:,}.")
    task = Task(classes=tuple(classes.tolist()))
    if class_names is not None:
        task = Task(classes=task.classes, class_names=tuple(_names_of(classes, class_names)))
    return task, list(torch.from_numpy(numbers).long().split([len(column) for column in columns.values()]))


def _column(labels: Any, name: str) -> np.ndarray:
    column = as_array(labels, name)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise UsageError(f"{name} has shape {column.shape}, where one label for each row is needed.")
    if column.dtype == object:
        values = column.tolist()
        if len({isinstance(value, str) for value in values}) > 1 or None in values:
            raise UsageError(f"{name} has missing labels, or mixes text and numbers.")
        column = np.array(values)
    if column.dtype.kind == "S":
        column = np.strings.decode(column, "utf-8")
    if column.dtype.kind not in "buifU":
        raise UsageError(f"{name} must hold numbers, booleans or text, but its type is {column.dtype}.")
    if column.dtype.kind == "f" and not np.isfinite(column).all():
        raise UsageError(f"{name} has NaN or an infinite value, first in row {np.argmin(np.isfinite(column))}.")
    return column


def _guess_kind(labels: np.ndarray) -> TaskKind:
    if labels.dtype.kind == "f" and (labels != labels.round()).any():
        return "regression"
    distinct = len(np.unique(labels))
    if labels.dtype.kind != "U" and distinct > 20 and distinct > len(labels) / 5:
        raise UsageError(
            f"the target has {distinct:,} different whole numbers in {len(labels):,} rows, which could be classes or "
            'amounts. Set the option task to "classification" or "regression".'
        )
    return "classification"


def _names_of(classes: np.ndarray, names: Sequence[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise UsageError("class_names has the same name twice.")
    if classes.dtype.kind == "U":
        if set(classes) <= set(names):
            return [str(label) for label in classes]
    elif len(names) == len(classes):
        return list(names)
    elif classes.dtype.kind in "iu" and classes[0] >= 0 and classes[-1] < len(names):
        return [names[label] for label in classes]
    raise UsageError(f"class_names has {len(names)} names, which do not match the {len(classes)} different labels.")


def match_classes(known: Task, found: Task) -> list[int]:
    """For each class of `found`, its number in `known`, or -1.

    Classes are matched by name, or by label where that fails and one side has no names of its own.
    """
    if found.kind != known.kind:
        raise UsageError(f"{known.kind} and {found.kind} do not go together; set the data's task.")
    unnamed = any(task == Task(classes=task.classes) for task in (found, known))
    by_name = set(found.class_names) <= set(known.class_names) or not unnamed
    ours, theirs = (task.class_names if by_name else task.classes for task in (known, found))
    numbers: dict[Label, int] = {key: number for number, key in enumerate(ours)}
    by_text = {str(key): number for key, number in numbers.items()}  # A folder called 7 is the label 7.
    return [numbers.get(key, by_text.get(str(key), -1)) for key in theirs]


def with_classes_of(known: Task, rows: Rows, found: Task) -> Rows:
    """The rows, whose class numbers are those of `found`, with those of `known`."""
    if not (numbers := match_classes(known, found)):
        return rows
    if unknown := [found.class_names[k] for k in rows.targets.unique().tolist() if numbers[k] < 0]:
        raise UsageError(f"the data has classes that the model does not know: {', '.join(unknown[:10])}.")
    return rows.with_targets(torch.tensor(numbers)[rows.targets])
