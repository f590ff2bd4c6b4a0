"""The paper's Eq. 1."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from ensemblekit import Loss, Positive, UsageError, component

if TYPE_CHECKING:
    from torch import Tensor

    from ensemblekit import Coding


@component
class ChainLoss(Loss):
    """ENDC's Eq. 1: the mean of (F - a)^2 over a member's own rows, plus lambda times the mean of F^2 over the rest.

    A batch teaches a member only if it has rows on both of that member's sides.

    target: a.
    rest_weight: lambda; one for all, or a list with one for each member (under one_vs_all, each class). By default the
        square root of the ratio of the other classes to the member's own: 3 for ten classes, and 1 for a pair.
    last_activation: what makes F of a member's output. By default "relu" under one_vs_all, as in the paper, and
        otherwise "none", since those decodings add outputs up and need both sides held to their targets.
    """

    name = "endc"
    serves = ("binary",)

    target: Positive = 20.0
    rest_weight: Positive | tuple[Positive, ...] | None = None
    last_activation: Literal["relu", "none"] | None = None

    @property
    def boundary(self) -> float:
        return self.target / 2

    def build(self, coding: Coding) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        import torch

        matrix = coding.matrix or ()
        rest_weights = torch.tensor(self._rest_weights(coding), dtype=torch.float32)[:, None]
        rest_weights_on = functools.cache(rest_weights.to)
        one_vs_all = len(matrix) == coding.task.scores and all(row.count(-1) == len(row) - 1 for row in matrix)
        rectify = self.last_activation == "relu" if self.last_activation else one_vs_all

        def losses(outputs: Tensor, signs: Tensor, members: Tensor) -> Tensor:
            values = outputs.squeeze(2)
            with torch.no_grad():
                own, rest = signs.clamp_min(0), signs.clamp_max(0)
                own_rows, rest_rows = own.mean(1, keepdim=True), rest.mean(1, keepdim=True)
                lambdas = rest_weights_on(signs.device).index_select(0, members)
                # Without rows on one side Eq. 1 is 0 / 0, and counts as 0. The other side alone would push a rare
                # class's chain down in most batches, until it died.
                shares = (own / own_rows + rest / rest_rows * lambdas).nan_to_num_(0.0)
                # The ReLU moves the goal and not the output, so an own row below zero still gets a gradient.
                goals = values.clamp_max(0).add_(own, alpha=self.target) if rectify else own * self.target
            return torch.nn.functional.mse_loss(values, goals, reduction="none") * shares

        return losses

    def _rest_weights(self, coding: Coding) -> tuple[float, ...]:
        if self.rest_weight is None:
            return tuple(math.sqrt(row.count(-1) / max(row.count(1), 1)) for row in coding.matrix or ())
        if not isinstance(self.rest_weight, tuple):
            return (self.rest_weight,) * coding.members
        if len(self.rest_weight) != coding.members:
            raise UsageError(f"rest_weight lists {len(self.rest_weight)} values for {coding.members} members.")
        return self.rest_weight
