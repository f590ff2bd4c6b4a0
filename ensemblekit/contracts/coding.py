"""What the members' outputs mean, and what a method is told of the data."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import attrs

from ensemblekit.contracts.tasks.base import Task

Matrix = tuple[tuple[int, ...], ...]

OUTPUT_KINDS = {
    "logits": "class logits",
    "binary": "the binary scores of a decomposition",
    "labels": "the scores of several labels",
    "values": "regression values",
    "normal": "regression values with their variances",
}


@attrs.frozen(kw_only=True)
class DataInfo:
    """As much of the data as a method needs to write its plan.

    input_shape: one row's, or a dict of them for several inputs. An image's is (C, H, W).
    rows, validation_rows: how many there are to train on, and to validate on.
    preprocessing: the `Preprocessing`, for a learner that needs more of it than the shape.
    first_scores: those that a new head should start with, if zeros do not serve.
    sample: gives some training rows as models without a trunk get them, for a learner that follows their values.
    """

    task: Task
    input_shape: Any
    rows: int = 0
    validation_rows: int = 0
    preprocessing: Any = None
    first_scores: tuple[float, ...] = ()
    sample: Callable[[], Any] | None = attrs.field(default=None, eq=False, repr=False)


@attrs.frozen(kw_only=True)
class Coding:
    """What the stacked outputs (members, rows, width) mean. `kind` is one of:

    logits: each member scores every class.
    binary: each member gives one score. Above `boundary` it speaks for the classes marked +1 in its row of `matrix`,
        below for those marked -1.
    labels: each member gives the log-odds of every label.
    values: each member gives the standardised regression values.
    normal: each member gives those values, and then the logarithms of their variances.

    Where members hold out different rows, `families` has each one's learner's number. A fitted aggregator then sees
    one mean output for each family.
    """

    task: Task
    members: int
    matrix: Matrix | None = None
    boundary: float = 0.0
    families: tuple[int, ...] | None = None

    @property
    def kind(self) -> str:
        return self.task.outputs if self.matrix is None else "binary"

    @property
    def width(self) -> int:
        return self.task.scores if self.matrix is None else 1

    def unserved(self, serves: Collection[str]) -> str | None:
        """The reason to refuse a component that `serves` only these kinds, if there is one."""
        return None if self.kind in serves else f"is not for {OUTPUT_KINDS[self.kind]}"
