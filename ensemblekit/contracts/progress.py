"""Where a step lies in its stage."""

from typing import Annotated, NamedTuple

from ensemblekit.contracts.component import Count, Range, component


class Progress(NamedTuple):
    """Where a step lies in its stage. `step` counts from the stage's start."""

    step: int
    steps_per_epoch: int
    epochs: int

    @property
    def epoch(self) -> int:
        return self.step // self.steps_per_epoch

    def fraction(self, cycles: int = 1) -> float:
        """How much of the current one of `cycles` equal cycles has passed, from 0 to just under 1."""
        steps = self.steps_per_epoch * self.epochs
        return self.step * cycles % steps / steps


@component
class Ramp:
    """A straight line from `start` to `end`, reached once the share `until` of each cycle has passed."""

    start: float
    end: float
    until: Annotated[float, Range(above=0, at_most=1)] = 1.0
    cycles: Count = 1

    def value(self, at: Progress) -> float:
        return self.start + (self.end - self.start) * min(1.0, at.fraction(self.cycles) / self.until)
