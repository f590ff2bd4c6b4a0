"""The steps of `rotated_adam`. A weight tensor has R rows of P numbers; one of a single axis is one row."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from ensemblekit import UsageError

_MOST_COVARIANCES = 50_000_000
# No direction's variance counts as less than this share of the largest, since it rests on few gradients.
_LEAST_SHARE = 1e-6
_EPSILON = 1e-8


class RotatedStepper:
    """A tensor's state has its `step` count, and:

    exp_avg: the gradients' moving mean, in the tensor's shape.
    recent: the gradients (R, every, P) since the last basis.
    covariance, basis: (R, P, P). The basis has the covariance's eigenvectors as its columns.
    variance: the gradients' moving mean square (R, P) along each of those.
    """

    def __init__(
        self, groups: list[dict[str, Any]], beta1: float, beta2: float, weight_decay: float, every: int
    ) -> None:
        self.param_groups = groups
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self._beta1, self._beta2, self._weight_decay, self._every = beta1, beta2, weight_decay, every
        shapes = [_rows(weights).shape for group in groups for weights in group["params"]]
        if (numbers := sum(rows * size * size for rows, size in shapes)) > _MOST_COVARIANCES:
            raise UsageError(
                f"rotated_adam would keep {numbers:,} covariances for these weights, and the limit is "
                f"{_MOST_COVARIANCES:,}. Use adamw."
            )

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None:
                    direction = self._direction(weights.grad, self.state[weights])
                    weights.mul_(1 - group["lr"] * self._weight_decay).sub_(direction, alpha=group["lr"])

    def _direction(self, whole: Tensor, state: dict[str, Any]) -> Tensor:
        gradient = _rows(whole)
        rows, size = gradient.shape
        if not state:
            state.update(
                step=0,
                exp_avg=torch.zeros_like(whole),
                recent=gradient.new_zeros(rows, self._every, size),
                covariance=gradient.new_zeros(rows, size, size),
                basis=torch.eye(size).to(gradient).repeat(rows, 1, 1),
                variance=gradient.new_zeros(rows, size),
            )
        state["recent"].view(rows, -1, size)[:, state["step"] % self._every] = gradient
        state["step"] += 1
        if state["step"] % self._every == 0:
            self._renew_basis(state, rows, size)

        mean, basis = _rows(state["exp_avg"].lerp_(whole, 1 - self._beta1)), state["basis"].view(rows, size, size)
        turned, turned_mean = (torch.stack([gradient, mean], 1) @ basis).unbind(1)
        state["variance"] = _rows(state["variance"]).lerp(turned.square(), 1 - self._beta2)
        deviation = (state["variance"] / (1 - self._beta2 ** state["step"])).sqrt() + _EPSILON
        direction: Tensor = (turned_mean / (1 - self._beta1 ** state["step"]) / deviation)[:, None] @ basis.mT
        return direction.view(whole.shape)

    def _renew_basis(self, state: dict[str, Any], rows: int, size: int) -> None:
        recent, kept = state["recent"].view(rows, -1, size), self._beta2**self._every
        covariance = state["covariance"].view(rows, size, size)
        covariance.baddbmm_(recent.mT, recent, beta=kept, alpha=(1 - kept) / self._every)
        # In float32, the search for eigenvectors can fail where many gradients are zero. MPS has no float64.
        variances, basis = torch.linalg.eigh(covariance.nan_to_num().cpu().double())
        state["basis"] = basis.to(covariance).contiguous()
        state["variance"] = (variances.clamp_min(0) + _LEAST_SHARE * variances[:, -1:]).to(covariance)


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(len(tensor) if tensor.dim() > 1 else 1, -1)
