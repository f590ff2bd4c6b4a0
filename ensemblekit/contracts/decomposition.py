"""Dividing classes among members."""

from abc import ABC, abstractmethod

from ensemblekit.contracts.coding import Matrix
from ensemblekit.contracts.component import Component, component


@component
class Decomposition(Component, ABC):
    """Which classes each member tells apart."""

    kind = "decomposition"

    @abstractmethod
    def build(self, classes: int) -> Matrix | None:
        """A row of +1, -1 and 0 (not seen) for each member, or None if every member sees the whole task."""


@component
class Whole(Decomposition):
    """Every member sees the whole task."""

    name = "none"

    def build(self, classes: int) -> None:
        return None
