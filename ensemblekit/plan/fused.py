"""The kernels behind torch.optim's `fused=True`, called directly.

torch.optim imports torch's compiler when it is first used, which takes as long as importing torch, and its bookkeeping
outweighs the step of a small network.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor


class _Fused:
    """Each group's parameters share a device and a type. Those without a gradient are left alone."""

    def __init__(self, groups: list[dict[str, Any]], **options: Any) -> None:
        self.param_groups = groups
        self.state: defaultdict[Tensor, dict[str, Tensor]] = defaultdict(dict)
        self._options = options

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            if parameters := [parameter for parameter in group["params"] if parameter.grad is not None]:
                self._update(parameters, [parameter.grad for parameter in parameters], group["lr"])

    def _update(self, parameters: list[Tensor], gradients: list[Tensor], rate: float) -> None:
        raise NotImplementedError

    def _kept(self, key: str, parameters: list[Tensor]) -> list[Tensor]:
        """That part of each parameter's state, which starts at zero."""
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if key not in state:
                state[key] = torch.zeros((), device=parameter.device) if key == "step" else torch.zeros_like(parameter)
        return [state[key] for state in states]


class FusedSgd(_Fused):
    def _update(self, parameters: list[Tensor], gradients: list[Tensor], rate: float) -> None:
        momenta = self._kept("momentum_buffer", parameters) if self._options["momentum"] else []
        torch._fused_sgd_(
            parameters, gradients, momenta, lr=rate, dampening=0, maximize=False, is_first_step=False, **self._options
        )


class FusedAdam(_Fused):
    def __init__(self, groups: list[dict[str, Any]], *, decoupled: bool, **options: Any) -> None:
        super().__init__(groups, **options)
        self._kernel = torch._fused_adamw_ if decoupled else torch._fused_adam_

    def _update(self, parameters: list[Tensor], gradients: list[Tensor], rate: float) -> None:
        means, squares, steps = (self._kept(key, parameters) for key in ("exp_avg", "exp_avg_sq", "step"))
        torch._foreach_add_(steps, 1)
        self._kernel(
            parameters, gradients, means, squares, [], steps, lr=rate, amsgrad=False, maximize=False, **self._options
        )
