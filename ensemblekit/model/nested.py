"""A trained ensemble as one model of another."""

from typing import Any

import attrs
from torch import Tensor, nn

from ensemblekit.contracts.coding import DataInfo
from ensemblekit.contracts.component import component, evolve
from ensemblekit.contracts.inputs import Inputs, inputs_from
from ensemblekit.contracts.learner import Learner
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.contracts.tasks.base import Task
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.recipe.options import UNSAVED


class Nested(nn.Module):
    """From the inner ensemble's prepared rows to outputs that give its answers under the outer one's `task`."""

    def __init__(self, ensemble: Ensemble, task: Task) -> None:
        super().__init__()
        self.ensemble = ensemble.requires_grad_(False)
        self._task = task

    def forward(self, *positional: Inputs, **named: Inputs) -> Tensor:
        inner = self.ensemble
        scores = inner.aggregator(inner.outputs_of(inputs_from(positional, named)))
        return self._task.translate(inner.coding.task, scores, inner.temperature)


@component
class NestedLearner(Learner):
    """A trained ensemble, which becomes part of the model that is built."""

    name = "ensemble"
    trained = True
    several_inputs = own_precision = True

    source: Ensemble = attrs.field(eq=False, repr=False, metadata=UNSAVED)
    task: Task | None = attrs.field(default=None, metadata=UNSAVED)

    @property
    def preprocessing(self) -> Preprocessing:
        return self.source.preprocessing

    @property
    def label(self) -> str:
        return f"ensemble of {', '.join(dict.fromkeys(learner.label for learner in self.source.learners))}"

    def settle(self, data: DataInfo) -> Learner:
        return evolve(self, task=data.task)

    def build(self, input_shape: Any, outputs: int) -> nn.Module:
        assert self.task is not None
        return Nested(self.source, self.task)
