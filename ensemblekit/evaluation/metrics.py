"""The built-in metrics, as they are registered."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ensemblekit.components.base import component
from ensemblekit.components.kinds import Metric

if TYPE_CHECKING:
    from torch import Tensor


@component
class _BuiltIn(Metric):
    def build(self) -> Callable[[Tensor, Tensor], Tensor]:
        from ensemblekit.evaluation import formulas

        formula: Callable[[Tensor, Tensor], Tensor] = getattr(formulas, self.name)
        return formula


@component
class Accuracy(_BuiltIn):
    """The share of rows whose most probable class is right."""

    name = "accuracy"


@component
class PerClassAccuracy(_BuiltIn):
    """The share of each class's rows that is predicted right."""

    name = "per_class_accuracy"


@component
class BalancedAccuracy(_BuiltIn):
    """The mean accuracy of the classes that have rows."""

    name = "balanced_accuracy"


@component
class MacroF1(_BuiltIn):
    """The mean F1 score of the classes that have rows or predictions."""

    name = "macro_f1"


@component
class Auc(_BuiltIn):
    """The mean area under each class's ROC curve against the rest."""

    name = "auc"


@component
class Nll(_BuiltIn):
    """The mean negative log of the right class's probability."""

    name = "nll"


@component
class Brier(_BuiltIn):
    """The squared distance of the probabilities from the truth, summed over classes."""

    name = "brier"


@component
class Ece(_BuiltIn):
    """Expected calibration error: the gap between confidence and accuracy, over 15 equal bins."""

    name = "ece"


@component
class Rmse(_BuiltIn):
    """The root of the mean squared error."""

    name = "rmse"
    task = "regression"


@component
class Mae(_BuiltIn):
    """The mean absolute error."""

    name = "mae"
    task = "regression"


@component
class R2(_BuiltIn):
    """The share of the target's variance that is explained."""

    name = "r2"
    task = "regression"


METRICS = (Accuracy, PerClassAccuracy, BalancedAccuracy, MacroF1, Auc, Nll, Brier, Ece, Rmse, Mae, R2)
