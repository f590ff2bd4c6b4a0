"""A fitted aggregator over members that hold out different rows."""

from typing import Any

import torch
from torch import Tensor, nn

from ensemblekit.contracts.aggregator import Aggregator
from ensemblekit.contracts.coding import Coding
from ensemblekit.contracts.component import evolve


class Pooled(nn.Module):
    """Gives the aggregator one mean output for each family.

    On a held-out row only some of a family's members can speak, so nothing can be learnt about any one of them.
    """

    def __init__(self, aggregation: Aggregator, coding: Coding) -> None:
        super().__init__()
        families = coding.families or ()
        self._task = coding.task
        self._members = [[m for m, own in enumerate(families) if own == family] for family in sorted(set(families))]
        self.inner = aggregation.build(evolve(coding, members=len(self._members), families=None))

    def forward(self, outputs: Tensor) -> Tensor:
        scores: Tensor = self.inner(self._pool(outputs))
        return scores

    def fit(self, outputs: Tensor, *held_out: Any) -> None:
        self.inner.fit(self._pool(outputs), *held_out)  # type: ignore[operator]

    def _pool(self, outputs: Tensor) -> Tensor:
        members = outputs.unbind()
        return torch.stack([self._task.mean(torch.stack([members[m] for m in own])) for own in self._members])
