"""Auto-Ensemble: snapshots whose cycles last until the network has moved far enough."""

import math
from collections.abc import Sequence
from typing import Any

from ensemblekit import (
    Action,
    Constant,
    Controller,
    Copy,
    EpochFigures,
    MemberCount,
    Method,
    Plan,
    Positive,
    ScaleRate,
    Setup,
    component,
)
from ensemblekit_classic.trajectory import check_one_network, solo_stage


@component
class AutoEnsemble(Method):
    """The rate falls, a snapshot is taken, and the rate climbs until the last layer has left that snapshot behind.

    diversity: the climb ends once the distance from the snapshot is this multiple of the distance covered by the fall.
    climb: what each epoch of the climb adds to the rate, as a share of the optimizer's rate, which is also its cap.
    low: where a fall ends, as a share of the optimizer's rate.
    """

    name = "auto_ensemble"

    members: MemberCount = 3
    diversity: Positive = 1.5
    climb: Positive = 0.5
    low: Positive = 0.02

    def plan(self, setup: Setup) -> Plan:
        check_one_network(setup, 3 * self.members - 1)
        controller = AdaptiveCycles(diversity=self.diversity, climb=self.climb, low=self.low)
        return setup.plan(self.members, [solo_stage("train", 0, setup.train.epochs, Constant(), controller)])


@component
class AdaptiveCycles(Controller):
    """Steers member 0. A climb also ends when the epochs that are left are needed for the remaining members."""

    name = "adaptive_cycles"

    diversity: Positive
    climb: Positive
    low: Positive

    def after_epoch(self, figures: EpochFigures, state: dict[str, Any]) -> Sequence[Action]:
        weights, epoch = _last_layer(figures), figures.epoch
        if not state:
            # The first epoch ran at the full rate, so it is the first peak.
            state.update(taken=0, rate=1.0)
            self._begin_fall(figures, state, weights)
        elif epoch == figures.epochs:
            return []
        elif epoch == state["bottom"]:
            state.update(taken=state["taken"] + 1, fallen=math.dist(weights, state["mark"]), mark=weights)
            state["rate"] = min(1.0, self.climb)
            return [Copy(0, state["taken"]), ScaleRate(state["rate"])]
        elif epoch > state["bottom"]:
            far = math.dist(weights, state["mark"]) > self.diversity * state["fallen"]
            if not far and epoch - state["bottom"] < (figures.epochs - state["bottom"]) // _wanted(figures, state) // 2:
                state["rate"] = min(1.0, state["rate"] + self.climb)
                return [ScaleRate(state["rate"])]
            self._begin_fall(figures, state, weights)
        state["rate"] -= (state["rate"] - self.low) / (state["bottom"] - epoch)
        return [ScaleRate(state["rate"])]

    def _begin_fall(self, figures: EpochFigures, state: dict[str, Any], weights: list[float]) -> None:
        """The falls that remain get equal lengths, with an epoch of climbing between each two."""
        wanted = _wanted(figures, state)
        state.update(mark=weights, bottom=figures.epoch + (figures.epochs - figures.epoch - (wanted - 1)) // wanted)


def _wanted(figures: EpochFigures, state: dict[str, Any]) -> int:
    return len(figures.members) - int(state["taken"])


def _last_layer(figures: EpochFigures) -> list[float]:
    matrices = [parameter for parameter in figures.members[0].parameters() if parameter.dim() > 1]
    return list(matrices[-1].detach().flatten().tolist())
