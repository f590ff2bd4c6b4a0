"""How much each row counts."""

import attrs
from torch import Tensor

from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.rows import Rows
from ensemblekit.contracts.tasks.base import Task
from ensemblekit.contracts.train import Train


@attrs.frozen
class Weighting:
    """A row's own weight times its class's, over `mean`, which is that product's mean on the training rows."""

    task: Task
    by_class: Tensor | None = None
    mean: float = 1.0

    @classmethod
    def of(cls, task: Task, train: Train, rows: Rows) -> "Weighting":
        by_class = None if train.class_weights is None else task.class_weights(train.class_weights, rows.targets)
        weights = cls(task, by_class).weigh(rows.targets, rows.weights)
        if weights is not None and not weights.any():
            raise UsageError("every training row has a weight of zero.")
        return cls(task, by_class, 1.0 if weights is None else weights.double().mean().item())

    def weigh(self, targets: Tensor, own: Tensor | None) -> Tensor | None:
        """(R,), or None if all rows count the same."""
        if self.by_class is None:
            return None if own is None else own / self.mean
        weights = self.by_class[self.task.strata(targets)] / self.mean
        return weights if own is None else weights * own
