"""The built-in optimizers. All use torch's fused kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from ensemblekit.components.base import NonNegative, Positive, Share, component
from ensemblekit.components.kinds import Optimizer

if TYPE_CHECKING:
    import torch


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

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        import torch

        optimizer = torch.optim.SGD(
            groups, self.lr, self.momentum, weight_decay=self.weight_decay, nesterov=self.nesterov, fused=True
        )
        if self.momentum:
            # The fused kernel wants a buffer for all parameters or none, and members may take their first steps apart.
            for group in groups:
                for parameter in group["params"]:
                    optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer


@component
class Adam(Optimizer):
    """Adam, with weight decay added to the gradient."""

    name = "adam"
    decoupled: ClassVar[bool] = False

    beta1: Share = 0.9
    beta2: Share = 0.999
    eps: Positive = 1e-8

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        import torch

        cls = torch.optim.AdamW if self.decoupled else torch.optim.Adam
        return cls(groups, self.lr, (self.beta1, self.beta2), self.eps, self.weight_decay, fused=True)


@component
class AdamW(Adam):
    """Adam, with weight decay applied apart from the gradient."""

    name = "adamw"
    decoupled = True

    weight_decay: NonNegative = 0.01


OPTIMIZERS = (Sgd, Adam, AdamW)
