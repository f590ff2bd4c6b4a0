"""How the learning rate moves, and the schedules that recipes and methods fall back on."""

import math
from abc import ABC, abstractmethod

from ensemblekit.contracts.component import Component, Count, NonNegative, Positive, Share, component
from ensemblekit.contracts.controller import Controller
from ensemblekit.contracts.progress import Progress


@component
class Schedule(Component, ABC):
    """How the learning rate moves through a stage."""

    kind = "schedule"

    @abstractmethod
    def rate(self, base: float, at: Progress) -> float: ...

    @property
    def controller(self) -> Controller | None:
        """For a schedule that follows the epochs' figures: what scales its rate. It joins each stage that uses it."""
        return None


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
