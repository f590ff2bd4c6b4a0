"""Figures of merit."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from ensemblekit.contracts.component import Component, component
from ensemblekit.contracts.tasks.base import Task

if TYPE_CHECKING:
    from torch import Tensor


@component
class Metric(Component, ABC):
    """A figure of merit. Every registered metric of the run's kind of `task` is reported.

    higher_is_better: True or False, if it is one number that train.metric may name.
    decides: it looks at the predicted labels, and not at how probable they are.
    moves_thresholds: as train.metric, it has each class's decision threshold fitted to it.
    weighted: its function takes the rows' weights (B,) as an optional third argument.
    """

    kind = "metric"
    task: ClassVar[str | tuple[str, ...]] = "classification"
    higher_is_better: ClassVar[bool | None] = None
    decides: ClassVar[bool] = False
    moves_thresholds: ClassVar[bool] = False
    weighted: ClassVar[bool] = False

    @abstractmethod
    def build(self) -> Callable[..., Tensor]:
        """A function of answers and targets on the CPU, giving one number or one for each class."""

    def build_for(self, kind: str) -> Callable[..., Tensor]:
        """The same for one of several kinds of task, if it differs between them."""
        return self.build()

    def error(self, value: float) -> float:
        """A value of it as something to minimise."""
        if math.isnan(value):
            return math.inf
        return -value if self.higher_is_better else value

    @classmethod
    def kind_for(cls, task: Task) -> str | None:
        """The first of its kinds that measures that task."""
        kinds = (cls.task,) if isinstance(cls.task, str) else cls.task
        return next((kind for kind in kinds if kind in task.metric_kinds), None)
