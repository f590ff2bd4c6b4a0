"""The built-in optimizers. All use torch's fused kernels."""

from __future__ import annotations

from typing import Any, ClassVar

from ensemblekit.components.base import NonNegative, Positive, Share, component
from ensemblekit.components.kinds import Optimizer, Stepper


@component
class Sgd(Optimizer):
    """Stochastic gradient descent."""

    name = "sgd"

    lr: Positive = 0.05
    momentum: Share = 0.0
    nesterov: bool = False

    def __attrs_post_init__(self) -> None:
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs a momentum above 0")

    def build(self, groups: list[dict[str, Any]]) -> Stepper:
        from ensemblekit.plan.fused import FusedSgd

        return FusedSgd(groups, momentum=self.momentum, nesterov=self.nesterov, weight_decay=self.weight_decay)


@component
class Adam(Optimizer):
    """Adam, with weight decay added to the gradient."""

    name = "adam"
    decoupled: ClassVar[bool] = False

    beta1: Share = 0.9
    beta2: Share = 0.999
    eps: Positive = 1e-8

    def build(self, groups: list[dict[str, Any]]) -> Stepper:
        from ensemblekit.plan.fused import FusedAdam

        options = {"beta1": self.beta1, "beta2": self.beta2, "eps": self.eps, "weight_decay": self.weight_decay}
        return FusedAdam(groups, decoupled=self.decoupled, **options)


@component
class AdamW(Adam):
    """Adam, with weight decay applied apart from the gradient."""

    name = "adamw"
    decoupled = True

    weight_decay: NonNegative = 0.01


OPTIMIZERS = (Sgd, Adam, AdamW)
