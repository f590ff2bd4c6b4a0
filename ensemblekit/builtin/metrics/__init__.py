"""The built-in metrics, as they are registered. Their formulas are in a file for each kind of task."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from ensemblekit import Metric, component

if TYPE_CHECKING:
    from torch import Tensor


_CLASSES_OR_LABELS = ("classification", "multilabel")


@component
class _BuiltIn(Metric):
    weighted = True

    def build(self) -> Callable[..., Tensor]:
        return self.build_for(self.task if isinstance(self.task, str) else self.task[0])

    def build_for(self, kind: str) -> Callable[..., Tensor]:
        formula: Callable[..., Tensor] = getattr(importlib.import_module(f"{__name__}.{kind}"), self.name)
        return formula


@component
class Accuracy(_BuiltIn):
    """The share of rows whose predicted class is right."""

    name = "accuracy"
    higher_is_better = decides = True


@component
class PerClassAccuracy(_BuiltIn):
    """The share of each class's rows that is predicted right."""

    name = "per_class_accuracy"
    decides = True


@component
class BalancedAccuracy(_BuiltIn):
    """The mean accuracy of the classes that have rows."""

    name = "balanced_accuracy"
    higher_is_better = decides = moves_thresholds = True


@component
class MacroF1(_BuiltIn):
    """The mean F1 score of the classes or labels that have rows or predictions."""

    name = "macro_f1"
    task = _CLASSES_OR_LABELS
    higher_is_better = decides = moves_thresholds = True


@component
class PerLabelF1(_BuiltIn):
    """Each label's F1 score."""

    name = "per_label_f1"
    task = "multilabel"
    decides = True


@component
class MicroF1(_BuiltIn):
    """The F1 score of all labels' answers taken together."""

    name = "micro_f1"
    task = "multilabel"
    higher_is_better = decides = True


@component
class LabelAccuracy(_BuiltIn):
    """The share of all yes-or-no answers that is right."""

    name = "label_accuracy"
    task = "multilabel"
    higher_is_better = decides = True


@component
class ExactMatch(_BuiltIn):
    """The share of rows whose labels are all right."""

    name = "exact_match"
    task = "multilabel"
    higher_is_better = decides = True


@component
class Auc(_BuiltIn):
    """The mean area under each class's or label's ROC curve against the rest."""

    name = "auc"
    task = _CLASSES_OR_LABELS
    higher_is_better = True


@component
class AveragePrecision(_BuiltIn):
    """The mean area under each label's precision-recall curve."""

    name = "average_precision"
    task = "multilabel"
    higher_is_better = True


@component
class Nll(_BuiltIn):
    """The mean negative log of the truth's probability; with a predicted variance, of its density."""

    name = "nll"
    task = (*_CLASSES_OR_LABELS, "variance")
    higher_is_better = False


@component
class Brier(_BuiltIn):
    """The squared distance of the probabilities from the truth, summed over classes."""

    name = "brier"
    higher_is_better = False


@component
class Ece(_BuiltIn):
    """Expected calibration error: the gap between confidence and accuracy, over 15 equal bins."""

    name = "ece"
    higher_is_better = False


@component
class Rmse(_BuiltIn):
    """The root of the mean squared error, over all values."""

    name = "rmse"
    task = "regression"
    higher_is_better = False


@component
class PerValueRmse(_BuiltIn):
    """Each value's RMSE."""

    name = "per_value_rmse"
    task = "regression"


@component
class Rmsle(_BuiltIn):
    """The root mean squared error of log(1 + value). A prediction below 0 counts as 0, and no target may be."""

    name = "rmsle"
    task = "regression"
    higher_is_better = False


@component
class Mae(_BuiltIn):
    """The mean absolute error."""

    name = "mae"
    task = "regression"
    higher_is_better = False


@component
class R2(_BuiltIn):
    """The share of the target's variance that is explained; of several values, the mean share."""

    name = "r2"
    task = "regression"
    higher_is_better = True


@component
class Crps(_BuiltIn):
    """The continuous ranked probability score: the absolute error of a whole predicted distribution."""

    name = "crps"
    task = "variance"
    higher_is_better = False


@component
class Coverage(_BuiltIn):
    """The share of values within the central 90% of their predicted normal distributions."""

    name = "coverage"
    task = "variance"


METRICS = (
    *(Accuracy, PerClassAccuracy, BalancedAccuracy, MacroF1, Auc, Nll, Brier, Ece),
    *(PerLabelF1, MicroF1, LabelAccuracy, ExactMatch, AveragePrecision),
    *(Rmse, PerValueRmse, Rmsle, Mae, R2, Crps, Coverage),
)
