"""What a choice among epochs or mixtures of members is judged by."""

from collections.abc import Callable

import attrs
from torch import Tensor


@attrs.frozen(kw_only=True)
class Criterion:
    """Judges the ensemble's scores (R, C) on the held-out rows. Lower is better.

    targets: as members learn them.
    weights: (R,), with a mean of 1; None if all rows count the same.
    row_losses: the run's loss (R,), of scores and targets.
    metric_error: train.metric of scores, negated if higher is better; None if the recipe names none.
    """

    targets: Tensor
    weights: Tensor | None = None
    row_losses: Callable[[Tensor, Tensor], Tensor]
    metric_error: Callable[[Tensor], float] | None = None

    def losses(self, scores: Tensor, places: Tensor | slice = slice(None)) -> Tensor:
        """Each row's weighted loss, with a gradient. If `places` pick some rows, `scores` are theirs alone."""
        losses = self.row_losses(scores, self.targets[places])
        return losses if self.weights is None else losses * self.weights[places]

    def __call__(self, scores: Tensor) -> float:
        return self.metric_error(scores) if self.metric_error else self.losses(scores).mean().item()


def weighted_mean(values: Tensor, weights: Tensor | None) -> Tensor:
    """Over the last axis, of rows. Weights have a mean of 1 over all rows, so a batch's own sum does not matter."""
    return (values if weights is None else values * weights).mean(-1)
