"""The built-in objectives and losses, as recipes name them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ensemblekit.components.base import Share, component
from ensemblekit.components.kinds import Loss, Objective

if TYPE_CHECKING:
    from torch import Tensor

    from ensemblekit.objectives.step import Step
    from ensemblekit.task import Coding, Task


@component
class TaskLoss(Objective):
    """Each member's own loss. In a phase that updates the aggregator, it means `ensemble`."""

    name = "task"
    separable = True

    def build(self) -> Callable[[Step], Tensor]:
        return lambda step: step.member_losses


@component
class EnsembleLoss(Objective):
    """Cross-entropy, or squared error, of the aggregated outputs.

    Members learn through the aggregator if it has no parameters, and through their plain mean otherwise.
    """

    name = "ensemble"

    def build(self) -> Callable[[Step], Tensor]:
        return lambda step: step.ensemble_loss(step.aggregate(step.outputs))


@component
class CrossEntropy(Loss):
    """Cross-entropy over the classes, or its binary form under a decomposition.

    smoothing: the share of each target that is spread evenly over all classes.
    """

    name = "cross_entropy"
    serves = ("logits", "binary")

    smoothing: Share = 0.0

    def build(self, coding: Coding) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        from ensemblekit.objectives import losses

        loss = losses.binary_cross_entropy if coding.kind == "binary" else losses.cross_entropy
        return lambda outputs, targets, _: loss(outputs, targets, self.smoothing)


@component
class SquaredError(Loss):
    """Mean squared error, on standardised targets."""

    name = "squared_error"
    serves = ("values",)

    def build(self, coding: Coding) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        return lambda outputs, targets, _: (outputs[..., 0] - targets).square().mean(1)


def default_loss(task: Task) -> Loss:
    return CrossEntropy() if task.kind == "classification" else SquaredError()


OBJECTIVES = (TaskLoss, EnsembleLoss)
LOSSES = (CrossEntropy, SquaredError)
