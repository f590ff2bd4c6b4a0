"""What is to be predicted, from what, and what the members' outputs mean."""

from __future__ import annotations

from typing import Literal

import attrs

Label = str | int | float | bool
Matrix = tuple[tuple[int, ...], ...]


@attrs.frozen(kw_only=True)
class Task:
    """Classification into `classes`, or regression if there are none.

    `classes` are the labels as the data gave them, and `class_names` what to call them.
    """

    classes: tuple[Label, ...] = ()
    class_names: tuple[str, ...] = attrs.field()

    @class_names.default
    def _labels_as_names(self) -> tuple[str, ...]:
        return tuple(map(str, self.classes))

    @property
    def kind(self) -> Literal["classification", "regression"]:
        return "classification" if self.classes else "regression"

    @property
    def scores(self) -> int:
        """How many numbers the ensemble gives for one row."""
        return len(self.classes) or 1


@attrs.frozen(kw_only=True)
class DataInfo:
    """As much of the data as a method needs to write its plan. An image's `input_shape` is (C, H, W)."""

    task: Task
    input_shape: tuple[int, ...]


@attrs.frozen(kw_only=True)
class Coding:
    """What the stacked outputs (members, rows, width) mean.

    logits: each member scores every class.
    binary: each member gives one score. Above `boundary` it speaks for the classes marked +1 in its row of `matrix`,
        below for those marked -1.
    values: each member gives one regression value.
    """

    task: Task
    members: int
    matrix: Matrix | None = None
    boundary: float = 0.0

    @property
    def kind(self) -> Literal["logits", "binary", "values"]:
        if self.task.kind == "regression":
            return "values"
        return "logits" if self.matrix is None else "binary"

    @property
    def width(self) -> int:
        return self.task.scores if self.kind == "logits" else 1
