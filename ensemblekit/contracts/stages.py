"""Stages and phases: what a plan is made of."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import attrs

from ensemblekit.contracts.component import Count, Index, NonNegative, Positive, component
from ensemblekit.contracts.controller import Controller
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.objectives import Objective
from ensemblekit.contracts.optimizers import Optimizer
from ensemblekit.contracts.progress import Ramp
from ensemblekit.contracts.schedules import Schedule
from ensemblekit.contracts.train import Keep


def _check_parts(name: str, parts: object) -> None:
    if not isinstance(parts, tuple | list):
        raise UsageError(f"{name} must be a tuple, and one of a single item needs a comma: (item,)")
    for part in parts:
        if isinstance(part, type):
            raise UsageError(f"{name} has the class {part.__name__}, where {part.__name__}() is needed")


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
        Batch norm's running statistics are no parameters, and follow `mode`.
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
        _check_parts("objectives", self.objectives)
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
        return tuple(sorted(self.members or range(members)))


@component
class Stage:
    """Some epochs in which every batch passes through the phases in order.

    epochs, keep: those of [train] by default.
    rows: with "all", models share each batch. With "shuffled", each goes through the rows in an order of its own, and
        with "bootstrap" through its own sample of them, drawn with replacement.
    controllers: act after each step or epoch.
    diversity: the recipe's diversity losses join its first phase that updates members.
    """

    name: str = ""
    phases: tuple[Phase, ...]
    epochs: Count | None = None
    keep: Keep | None = None
    rows: Literal["all", "shuffled", "bootstrap"] = "all"
    controllers: tuple[Controller, ...] = ()
    diversity: bool = True

    def __attrs_post_init__(self) -> None:
        _check_parts("phases", self.phases)
        _check_parts("controllers", self.controllers)
        if not self.phases:
            raise ValueError("a stage needs at least one phase")


@attrs.frozen(kw_only=True)
class FitStage:
    """A stage without gradients: `fit` gets the ensemble, its members' held-out outputs (N, V, K) and the targets.

    With `takes_criterion` it gets a `Criterion` as well. Without, a run whose rows have weights is refused.
    Unless it `changes_members`, their held-out outputs need not be computed again.
    """

    name: str
    fit: Callable[..., None]
    takes_criterion: bool = False
    changes_members: bool = True


@attrs.frozen(kw_only=True)
class EditData:
    """What an edit may ask of the rows. Each function takes a model's number.

    batches: the inputs (B, ...) of one epoch of that model's training rows, as it takes them.
    error: how that model does alone as it is now, by train.metric or else the loss; lower is better. None if there are
        too few validation rows, or under folds or a decomposition.
    """

    batches: Callable[[int], Iterable[Any]]
    error: Callable[[int], float | None]


@attrs.frozen(kw_only=True)
class EditStage:
    """A stage without gradients: `edit` changes the ensemble's weights, with torch's stream seeded.

    It is tried on a copy before any training, so it may refuse the members by raising UsageError.

    takes_data: `edit` gets an `EditData` after the ensemble.
    models_left: the stage ends with only so many models, the first ones, under a new aggregator of the plan's kind.
    """

    name: str
    edit: Callable[..., None]
    takes_data: bool = False
    models_left: int | None = None

    def apply(self, ensemble: Any, data: EditData) -> None:
        self.edit(*((ensemble, data) if self.takes_data else (ensemble,)))


@attrs.frozen(kw_only=True)
class GradientFreeStage:
    """The numbered models are fitted by their learners. A plan that has such models begins with it."""

    name: str
    models: tuple[int, ...]
    rows: str = "all"


AnyStage = Stage | FitStage | EditStage | GradientFreeStage
