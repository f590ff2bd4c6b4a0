"""Pictures in the report."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from ensemblekit.contracts.component import Component, component

if TYPE_CHECKING:
    import matplotlib.figure


@component
class Figure(Component, ABC):
    """A picture in the report. Every registered one is drawn for the runs that it `applies` to.

    `run` is a `RunView`. If `tasks` names kinds of task, runs of other kinds are not asked about.
    """

    kind = "figure"
    title: ClassVar[str]
    inches: ClassVar[tuple[float, float]] = (5.5, 4.2)
    tasks: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def applies(self, run: Any) -> bool: ...

    @abstractmethod
    def draw(self, run: Any, canvas: matplotlib.figure.Figure) -> None: ...
