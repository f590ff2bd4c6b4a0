"""Plans, stages and phases. They hold no tensors, so a plan can be checked and printed without training."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

import attrs

from ensemblekit.aggregators.components import plain_aggregator
from ensemblekit.components.base import Count, Index, NonNegative, Positive, component
from ensemblekit.components.kinds import Aggregator, Controller, Learner, Loss, Objective, Optimizer, Schedule
from ensemblekit.errors import UsageError
from ensemblekit.plan.schedules import Ramp
from ensemblekit.recipe.schema import Keep, Train
from ensemblekit.task import Coding, DataInfo, Matrix

if TYPE_CHECKING:
    from torch import Tensor

    from ensemblekit.ensemble.model import Ensemble


@component
class Phase:
    """One optimizer step on each batch: a weighted sum of objectives, and the parameters that it moves.

    update: whose parameters move.
    optimizer, schedule, clip: those of [train] by default. Each phase has its own optimizer state.
    members: the numbers of the members that take part, from 0; all by default. The others do not change at all.
    draw: each batch, only this many of them take part, drawn uniformly.
    mode: the members' mode; by default "train" if they are updated, and "eval" if not.
    unit_gradient: scale each member's gradient to norm 1.
    rates: multiples of the learning rate, by patterns of parameter names. The first match counts, and 0 freezes.
    values: attributes that are set on each member before each step.
    reuse_outputs: train the aggregator on the previous phase's outputs, with no forward pass of its own.
    """

    name: str = ""
    objectives: tuple[Objective, ...]
    update: Literal["members", "aggregator"] = "members"
    optimizer: Optimizer | None = None
    schedule: Schedule | None = None
    clip: Positive | None = None
    members: tuple[Index, ...] | None = None
    draw: Count | None = None
    mode: Literal["train", "eval"] | None = None
    unit_gradient: bool = False
    rates: dict[str, NonNegative] = attrs.Factory(dict)
    values: dict[str, Ramp] = attrs.Factory(dict)
    reuse_outputs: bool = False

    def __attrs_post_init__(self) -> None:
        if not self.objectives:
            raise ValueError("a phase needs at least one objective")
        if self.members is not None and (not self.members or len(set(self.members)) < len(self.members)):
            raise ValueError("members must name at least one member, and none twice")
        if self.update == "members" and self.reuse_outputs:
            raise ValueError('reuse_outputs needs update = "aggregator"')
        if self.update == "aggregator" and (self.members or self.draw or self.mode == "train"):
            raise ValueError("a phase that updates the aggregator runs all members, in eval mode")

    @property
    def trains(self) -> bool:
        """Whether members run in train mode."""
        return self.update == "members" and self.mode != "eval"

    def candidates(self, members: int) -> tuple[int, ...]:
        return self.members or tuple(range(members))


@component
class Stage:
    """Some epochs in which every batch passes through the phases in order.

    epochs, keep: those of [train] by default.
    rows: with "all", members share each batch. With "shuffled", each goes through the rows in an order of its own, and
        with "bootstrap" through its own sample of them, drawn with replacement.
    controllers: are asked for actions after each epoch.
    """

    name: str = ""
    phases: tuple[Phase, ...]
    epochs: Count | None = None
    keep: Keep | None = None
    rows: Literal["all", "shuffled", "bootstrap"] = "all"
    controllers: tuple[Controller, ...] = ()

    def __attrs_post_init__(self) -> None:
        if not self.phases:
            raise ValueError("a stage needs at least one phase")


@attrs.frozen(kw_only=True)
class FitStage:
    """A stage without gradients: `fit` gets the ensemble, its members' validation outputs (N, V, K) and the targets."""

    name: str
    fit: Callable[[Ensemble, Tensor, Tensor], None]


@attrs.frozen(kw_only=True)
class EditStage:
    """A stage without rows: `edit` changes the ensemble's weights, without gradients and with torch's stream seeded.

    It is tried on a copy before any training, so it may refuse the members by raising UsageError.
    """

    name: str
    edit: Callable[[Ensemble], None]


AnyStage = Stage | FitStage | EditStage


@attrs.frozen(kw_only=True)
class Plan:
    """All that the engine needs to know. `members` has one learner for each member."""

    members: tuple[Learner, ...]
    coding: Coding
    aggregator: Aggregator
    loss: Loss
    stages: tuple[AnyStage, ...]
    train: Train

    def epochs_of(self, stage: AnyStage) -> int:
        return (stage.epochs or self.train.epochs) if isinstance(stage, Stage) else 0

    def optimizer_of(self, phase: Phase) -> Optimizer:
        return phase.optimizer or self.train.optimizer

    def schedule_of(self, phase: Phase) -> Schedule:
        return phase.schedule or self.train.schedule

    def has_rows_per_member(self, stage: Stage) -> bool:
        return stage.rows != "all" or any(0 in row for row in self.coding.matrix or ())


@attrs.frozen(kw_only=True)
class Setup:
    """What a method is given. `aggregator` is None if the recipe and the method's defaults name none."""

    data: DataInfo
    learners: tuple[Learner, ...]
    matrix: Matrix | None
    aggregator: Aggregator | None
    loss: Loss
    train: Train

    def count_members(self, asked: int | None, default: int = 2) -> int:
        """A decomposition decides the number; without one it is `asked`, or else the default."""
        if self.matrix is None:
            return asked or max(default, len(self.learners))
        if asked not in (None, len(self.matrix)):
            raise UsageError(f"{asked} members are asked for, but the decomposition makes {len(self.matrix)}.")
        return len(self.matrix)

    def plan(self, members: int, stages: Sequence[AnyStage], aggregator: Aggregator | None = None) -> Plan:
        """The learners take turns over the members. `aggregator` serves only if the recipe names none."""
        if self.count_members(members) < len(self.learners):
            raise UsageError(f"there are {len(self.learners)} learners for only {members} members.")
        coding = Coding(task=self.data.task, members=members, matrix=self.matrix, boundary=self.loss.boundary)
        return Plan(
            members=tuple(self.learners[member % len(self.learners)] for member in range(members)),
            coding=coding,
            aggregator=self.aggregator or aggregator or plain_aggregator(coding),
            loss=self.loss,
            stages=tuple(stages),
            train=self.train,
        )
