"""How members' outputs become one answer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from ensemblekit.contracts.coding import OUTPUT_KINDS, Coding
from ensemblekit.contracts.component import Component, component

if TYPE_CHECKING:
    from torch import nn


@component
class Aggregator(Component, ABC):
    """How members' outputs become one answer.

    serves: the kinds of output that it is for.
    learned: it has parameters, which a phase trains.
    fitted: its module has `fit(outputs, targets)`, which gets held-out rows once the members are trained.
    takes_criterion: that `fit` has a `Criterion` as a third argument, and so honours weights and train.metric.
    additive: members' outputs add up to the answer, and none is one by itself.

    Neither a learned nor a fitted one may send gradient to members.
    """

    kind = "aggregator"
    serves: ClassVar[tuple[str, ...]] = tuple(OUTPUT_KINDS)
    learned: ClassVar[bool] = False
    fitted: ClassVar[bool] = False
    takes_criterion: ClassVar[bool] = False
    additive: ClassVar[bool] = False

    @abstractmethod
    def build(self, coding: Coding) -> nn.Module:
        """A module from outputs (N, B, K) to scores (B, C), which mean what one whole member's outputs would."""

    def refuses(self, coding: Coding) -> str | None:
        """Why it cannot combine such outputs, if it cannot."""
        return coding.unserved(self.serves)
