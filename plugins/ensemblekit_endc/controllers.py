"""What is done about single chains between epochs."""

from __future__ import annotations

import math
import statistics
from typing import TYPE_CHECKING, Any

from ensemblekit import Action, Controller, Count, Restart, Stop, UsageError, component

if TYPE_CHECKING:
    from ensemblekit import EpochFigures, Validation

_CHANCE = 0.5
_BARELY_LEARNING = 0.55
_PROGRESS = 0.99


@component
class RestartDead(Controller):
    """Gives new weights to a binary member that has stopped learning, as the validation rows show.

    Such a member's AUC is under 0.55, or nearer to chance than to the members' median. And either it gives most rows
    one and the same output, or its loss fell by less than 1% in the last epoch. It is restarted only in the first half
    of a stage, since later a new start could not catch up.
    """

    name = "restart_dead"

    def after_epoch(self, figures: EpochFigures, state: dict[str, Any]) -> list[Action]:
        validation = figures.validation
        if validation is None or 2 * figures.epoch > figures.epochs:
            return []
        aucs = _aucs(validation)
        least = max(_BARELY_LEARNING, (_CHANCE + statistics.median(aucs.values() or [_CHANCE])) / 2)
        actions: list[Action] = []
        for member, auc in aucs.items():
            loss, outputs = validation.member_losses[member].item(), validation.outputs[member]
            flat = 2 * int((outputs == outputs.median()).sum()) > len(outputs)
            stalled = loss > _PROGRESS * state.pop(str(member), math.inf)
            if auc < least and (flat or stalled):
                actions.append(Restart(member))
            else:
                state[str(member)] = loss
        return actions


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

    if validation.outputs.shape[2] != 1 or not set(validation.targets.unique().tolist()) <= {-1, 0, 1}:
        raise UsageError("the controller restart_dead needs a decomposition, such as one_vs_all.")
    aucs = {}
    for member, (outputs, signs) in enumerate(zip(validation.outputs, validation.targets, strict=True)):
        aucs[member] = binary_auc(outputs[signs != 0, 0], signs[signs != 0] > 0).item()
    return {member: auc for member, auc in aucs.items() if not math.isnan(auc)}
