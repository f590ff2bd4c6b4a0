"""A member's loss."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from ensemblekit.contracts.coding import Coding
from ensemblekit.contracts.component import Component, component

if TYPE_CHECKING:
    from torch import Tensor


@component
class Loss(Component, ABC):
    """A member's loss on its own task. `serves` names the kinds of output that it is for."""

    kind = "loss"
    serves: ClassVar[tuple[str, ...]]

    @abstractmethod
    def build(self, coding: Coding) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        """A function of outputs (N, B, K), targets (N, B, ...) and members' numbers (N,), giving rows' losses (N, B).

        Targets are as the task has members learn them, and +1, -1 or 0 (to ignore) for binary scores. The engine
        weighs the rows and takes their mean.
        """

    @property
    def tilts(self) -> bool:
        """Whether it makes probabilities lean one way on purpose. No temperature is fitted then, to undo that."""
        return False

    @property
    def boundary(self) -> float:
        """The binary score of a member that is undecided."""
        return 0.0
