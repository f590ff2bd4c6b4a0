"""What a figure may read."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import attrs
import torch
from torch import Tensor

from ensemblekit.model.ensemble import Ensemble


@attrs.frozen(kw_only=True, slots=False)
class RunView:
    """A finished run, on the CPU. If it has no test rows, R and S are 0.

    recipe: the resolved recipe's tables.
    outputs, targets: the members' outputs (N, R, K) on the test rows, and those rows' targets (R, ...).
    sample_places, sample_inputs: the places (S,) of a few test rows, the worst first, and their prepared inputs.
    sample_cells: for the rows of a table, where each of those is in its file, and its values by column.
    """

    recipe: Mapping[str, Any]
    ensemble: Ensemble
    metrics: Mapping[str, Any]
    history: Sequence[Mapping[str, Any]]
    outputs: Tensor
    targets: Tensor
    sample_places: Tensor
    sample_inputs: Any
    sample_cells: Sequence[tuple[str, Mapping[str, str]]] = ()

    @property
    def tested(self) -> bool:
        return len(self.targets) > 0

    @cached_property
    def answers(self) -> Tensor:
        """The ensemble's probabilities (R, C) or values (R,) on the test rows."""
        with torch.no_grad():
            return self.ensemble.answer(self.outputs)

    @cached_property
    def decided(self) -> Tensor:
        """The same, shifted by any fitted thresholds, so that the largest or those above a half are predicted."""
        return self.ensemble.coding.task.shifted(self.answers, self.ensemble.decision_shift)

    def curve(self, objective: str) -> tuple[list[int], list[float]]:
        """The epochs of the whole run in which an objective was used, and its mean loss in each."""
        points = {
            epoch: losses[objective]
            for epoch, record in enumerate(self.history, 1)
            for losses in record["losses"].values()
            if objective in losses
        }
        return list(points), list(points.values())
