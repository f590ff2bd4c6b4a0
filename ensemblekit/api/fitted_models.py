"""A fitted model in scikit-learn's style as an ensemble of one member, for `combine`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ensemblekit.contracts.aggregator import Aggregator
from ensemblekit.contracts.coding import Coding
from ensemblekit.contracts.component import component, evolve
from ensemblekit.contracts.data_source import Given
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.learner import Learner
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.contracts.rows import Rows
from ensemblekit.contracts.tasks.base import Task
from ensemblekit.contracts.tasks.labels import encode_labels
from ensemblekit.data.raw_inputs import is_path
from ensemblekit.model.builder import build_ensemble
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.recipe.catalog import Catalog

_LEAST_PROBABILITY = 1e-7


def is_fitted_model(model: Any) -> bool:
    return hasattr(model, "predict") and not isinstance(model, nn.Module)


def ensemble_of_fitted(model: Any, given: Given, catalog: Catalog) -> Ensemble:
    name = type(model).__name__
    if given.y is None:
        raise UsageError(f"a {name} takes x as it was fitted on, so pass x and y apart.")
    classifies = hasattr(model, "predict_proba") or hasattr(model, "decision_function")
    if hasattr(model, "classes_") and not classifies:
        raise UsageError(f"the {name} has neither predict_proba nor decision_function, so it gives no scores to blend.")
    if classifies and not hasattr(model, "classes_"):
        raise UsageError(f"the {name} has no classes_. Has it been fitted?")
    if classifies and np.ndim(given.y) > 1 and np.shape(given.y)[1] > 1:
        raise UsageError(f"a {name} can be combined for one label in each row, and y has several.")

    if classifies:
        classes = tuple(np.asarray(model.classes_).tolist())
        task = encode_labels({"classes_": model.classes_}, "classification").task
        task = evolve(task, classes=classes, class_names=tuple(map(str, classes)))
    else:
        labels = encode_labels({"y": given.y}, "log_regression" if given.task == "log_regression" else "regression")
        task = labels.task.fitted_to(labels.targets[0])
    aggregator = catalog.of(Aggregator)[task.default_aggregator]()
    return build_ensemble(ModelOutputs(model, task), [Unchanged()], aggregator, Coding(task=task, members=1), seed=0)


class ModelOutputs(Preprocessing):
    """A prepared row is what the model makes of the raw one: its logits, or its standardised values."""

    kind = "fitted_model"

    def __init__(self, model: Any, task: Task) -> None:
        super().__init__()
        self._model, self._task, self._identity = model, task, id(model)
        self.input_shape = (task.scores,)

    @property
    def input_rule(self) -> str:
        return f"The logits or standardised values of a {type(self._model).__name__}, which is not part of this file."

    def settings(self) -> dict[str, Any]:
        return {"model": type(self._model).__name__, "identity": self._identity}

    def example(self) -> Tensor:
        return torch.zeros(2, *self.input_shape, dtype=torch.float32)

    def fit(self, rows: Rows) -> None:
        """The model stays as it is."""

    def prepare(self, raw: Any, size: int) -> Iterator[Tensor]:
        if is_path(raw):
            raise UsageError(f"a {type(self._model).__name__} reads no files; pass the rows as it was fitted on them.")
        outputs = self._outputs(raw)
        yield from outputs.reshape(len(outputs), -1).float().split(size)

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared

    def _outputs(self, raw: Any) -> Tensor:
        if not self._task.probabilistic:
            return self._task.training_targets(_tensor(self._model.predict(raw)))
        if hasattr(self._model, "predict_proba"):
            return _tensor(self._model.predict_proba(raw)).clamp_min(_LEAST_PROBABILITY).log()
        scores = _tensor(self._model.decision_function(raw))
        return torch.stack([torch.zeros_like(scores), scores], 1) if scores.dim() == 1 else scores


@component
class Unchanged(Learner):
    """Passes on the outputs that its rows already are."""

    name = "fitted_model"
    trained = True

    def build(self, input_shape: Any, outputs: int) -> nn.Module:
        return nn.Identity()


def _tensor(values: Any) -> Tensor:
    return torch.tensor(np.asarray(values, np.float64))
