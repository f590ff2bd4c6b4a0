"""What is done about single chains between epochs."""

from __future__ import annotations

import math
import statistics
from typing import TYPE_CHECKING, Any

from ensemblekit import Action, Controller, Count, Restart, Stop, component

if TYPE_CHECKING:
    from ensemblekit import EpochFigures, Validation

_CHANCE = 0.5
_BARELY_LEARNING = 0.55


@component
class RestartDead(Controller):
    """Restarts a binary member that has stopped learning, as its AUC on the validation rows shows.

    A member is dead if its AUC is under 0.55, or nearer to chance than to the members' median.
    """

    name = "restart_dead"

    def after_epoch(self, figures: EpochFigures, state: dict[str, Any]) -> list[Action]:
        if figures.validation is None or figures.epoch == figures.epochs:
            return []
        aucs = _aucs(figures.validation)
        if not aucs:
            return []
        least = max(_BARELY_LEARNING, (_CHANCE + statistics.median(aucs.values())) / 2)
        return [Restart(member) for member, auc in aucs.items() if auc < least]


@component
class StopStalled(Controller):
    """Stops each member once its validation loss has not improved for `patience` epochs."""

    name = "stop_stalled"

    patience: Count = 3

    def after_epoch(self, figures: EpochFigures, state: dict[str, Any]) -> list[Action]:
        if figures.validation is None:
            return []
        actions: list[Action] = []
        for member, loss in enumerate(figures.validation.member_losses.tolist()):
            best = state.setdefault(str(member), {"loss": loss, "epoch": figures.epoch})
            waited = figures.epoch - best["epoch"]
            if waited <= self.patience and loss < best["loss"]:
                best.update(loss=loss, epoch=figures.epoch)
            elif waited == self.patience:
                actions.append(Stop(member))
        return actions


def _aucs(validation: Validation) -> dict[int, float]:
    """By member, for those that have validation rows on both sides."""
    from ensemblekit import binary_auc

    aucs = {}
    for member, (outputs, signs) in enumerate(zip(validation.outputs, validation.targets, strict=True)):
        aucs[member] = binary_auc(outputs[signs != 0, 0], signs[signs != 0] > 0).item()
    return {member: auc for member, auc in aucs.items() if not math.isnan(auc)}
