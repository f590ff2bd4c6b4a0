"""Values that move through a stage: learning rates, and attributes of members."""

import math
from typing import Annotated, NamedTuple

from ensemblekit.components.base import Count, NonNegative, Positive, Range, Share, component
from ensemblekit.components.kinds import Schedule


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


@component
class Constant(Schedule):
    """The optimizer's rate throughout."""

    name = "constant"

    def rate(self, base: float, at: Progress) -> float:
        return base


@component
class Cosine(Schedule):
    """Half a cosine from the optimizer's rate down to 0.

    warmup: the share of each cycle that first climbs from a twenty-fifth of the rate.
    cycles: how many times it starts again in a stage.
    """

    name = "cosine"

    warmup: Share = 0.0
    cycles: Count = 1

    def rate(self, base: float, at: Progress) -> float:
        passed = at.fraction(self.cycles)
        if passed < self.warmup:
            return _ease(base / 25, base, passed / self.warmup)
        return _ease(base, 0.0, (passed - self.warmup) / (1 - self.warmup))


@component
class OneCycle(Cosine):
    """Up to the optimizer's rate and down to 0: `cosine` with a long warm-up."""

    name = "one_cycle"

    warmup: Share = 0.3


@component
class Exponential(Schedule):
    """floor + rate * exp(-decay * epoch), and `final` once epoch `until` has passed."""

    name = "exponential"

    decay: NonNegative = 0.03
    floor: NonNegative = 0.0
    until: Count | None = None
    final: NonNegative = 0.0

    def rate(self, base: float, at: Progress) -> float:
        if self.until is not None and at.epoch > self.until:
            return self.final
        return self.floor + base * math.exp(-self.decay * at.epoch)


@component
class Steps(Schedule):
    """The rate is multiplied by `factor` after each `every` epochs."""

    name = "steps"

    every: Count = 30
    factor: Positive = 0.1

    def rate(self, base: float, at: Progress) -> float:
        return base * self.factor ** (at.epoch // self.every)


def _ease(start: float, end: float, passed: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * passed)) / 2


SCHEDULES = (Constant, Cosine, OneCycle, Exponential, Steps)
