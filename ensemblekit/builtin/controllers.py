"""Following a stage's course: a moving average of the weights, and a rate that falls when progress stalls."""

from collections.abc import Sequence
from typing import Annotated, Any

from ensemblekit import (
    Action,
    Controller,
    Count,
    EpochFigures,
    Progress,
    Range,
    ScaleRate,
    Schedule,
    Share,
    Weights,
    component,
)


@component
class MovingAverage(Controller):
    """An exponential moving average of the weights. It is what validation measures, and what the stage ends with.

    decay: the share of the average that each step keeps. It starts lower, so that the first weights are soon forgotten.
    """

    name = "ema"
    stands_in = "average"

    decay: Share = 0.99

    def after_step(self, at: Progress, weights: Weights, state: dict[str, Any]) -> None:
        decay = min(self.decay, (1 + at.step) / (10 + at.step))
        for average, current in zip(weights.kept("average"), weights.current, strict=True):
            average.lerp_(current, 1 - decay)


@component
class _Stalling:
    factor: Annotated[float, Range(above=0, below=1)] = 0.3
    patience: Count = 3


@component
class Plateau(_Stalling, Schedule):
    """The rate is multiplied by `factor` whenever `patience` epochs in a row bring no new best.

    Epochs are judged by train.metric or the loss on the held-out rows, and without such rows by the training loss.
    """

    name = "plateau"

    def rate(self, base: float, at: Progress) -> float:
        return base

    @property
    def controller(self) -> Controller:
        return ReduceOnPlateau(factor=self.factor, patience=self.patience)


@component
class ReduceOnPlateau(_Stalling, Controller):
    """Does what the schedule `plateau` does, on top of any other schedule."""

    name = "reduce_on_plateau"

    def after_epoch(self, figures: EpochFigures, state: dict[str, Any]) -> Sequence[Action]:
        error = figures.validation.error if figures.validation else sum(figures.losses.values())
        if "best" not in state or error < state["best"]:
            state.update(best=error, since=figures.epoch)
        if figures.epoch - state["since"] < self.patience:
            return []
        state.update(since=figures.epoch, scale=state.get("scale", 1.0) * self.factor)
        return [ScaleRate(state["scale"])]
