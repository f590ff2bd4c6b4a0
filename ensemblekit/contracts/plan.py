"""Methods and their plans. A plan holds no tensors, so it can be checked and printed without training."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import attrs

from ensemblekit.contracts import limits
from ensemblekit.contracts.aggregator import Aggregator
from ensemblekit.contracts.coding import Coding, DataInfo, Matrix
from ensemblekit.contracts.component import Component, component, evolve
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.learner import Learner
from ensemblekit.contracts.loss import Loss
from ensemblekit.contracts.optimizers import Optimizer
from ensemblekit.contracts.schedules import Schedule
from ensemblekit.contracts.stages import AnyStage, EditStage, Phase, Stage
from ensemblekit.contracts.train import Keep, Train


@attrs.frozen(kw_only=True, slots=False)
class Plan:
    """All that the engine needs to know.

    models: each one's learner. Members are numbered through the models in turn.
    folds: if set, model m never trains on fold m % folds of the training rows.
    """

    models: tuple[Learner, ...]
    coding: Coding
    aggregator: Aggregator
    loss: Loss
    stages: tuple[AnyStage, ...]
    train: Train
    folds: int | None = None

    @cached_property
    def model_of(self) -> tuple[int, ...]:
        """For each member, its model's number."""
        return tuple(model for model, learner in enumerate(self.models) for _ in range(learner.members_per_model))

    @cached_property
    def _first_members(self) -> list[int]:
        return list(itertools.accumulate((learner.members_per_model for learner in self.models), initial=0))

    def members_of(self, models: Iterable[int]) -> tuple[int, ...]:
        first = self._first_members
        return tuple(member for model in models for member in range(first[model], first[model + 1]))

    def models_in(self, *phases: Phase) -> tuple[int, ...]:
        """Those that may take part in any of the phases."""
        members = (member for phase in phases for member in phase.candidates(self.coding.members))
        return tuple(sorted({self.model_of[member] for member in members}))

    def after(self, stages: int) -> "Plan":
        """With only the models that are left once so many stages are done."""
        counts = [stage.models_left for stage in self.stages[:stages] if isinstance(stage, EditStage)]
        left = min(filter(None, counts), default=len(self.models))
        if left >= len(self.models):
            return self
        return evolve(self, models=self.models[:left], coding=evolve(self.coding, members=self._first_members[left]))

    @property
    def gradient_stages(self) -> list[Stage]:
        return [stage for stage in self.stages if isinstance(stage, Stage)]

    def epochs_of(self, stage: AnyStage) -> int:
        return (stage.epochs or self.train.epochs) if isinstance(stage, Stage) else 0

    def keep_of(self, stage: Stage) -> Keep:
        if stage.keep is None and self.train.keep == "last" and self.train.patience:
            return "best"
        return stage.keep or self.train.keep

    def optimizer_of(self, phase: Phase) -> Optimizer:
        return phase.optimizer or self.train.optimizer

    def schedule_of(self, phase: Phase) -> Schedule:
        return phase.schedule or self.train.schedule

    def has_rows_per_model(self, stage: Stage) -> bool:
        if stage.rows != "all":
            return True
        if all(phase.update == "aggregator" for phase in stage.phases):
            return False
        return self.folds is not None or any(0 in row for row in self.coding.matrix or ())


@attrs.frozen(kw_only=True)
class Setup:
    """What a method is given.

    aggregator: None if the recipe and the method's defaults name none.
    plain_aggregator: the default for these outputs.
    trained_models: the learners are those of a finished ensemble's models, one for each, and it is to train further.
    """

    data: DataInfo
    learners: tuple[Learner, ...]
    matrix: Matrix | None
    aggregator: Aggregator | None
    plain_aggregator: Aggregator
    loss: Loss
    train: Train
    trained_models: bool = False

    def count_members(self, asked: int | None, default: int = 2) -> int:
        """How many models to plan. A decomposition decides that; without one it is `asked`, or else the default."""
        if self.trained_models:
            if asked not in (None, len(self.learners)):
                raise UsageError(f"{asked} members are asked for, but the trained ensemble has {len(self.learners)}.")
            return len(self.learners)
        if self.matrix is None:
            return asked or max(default, len(self.learners))
        if asked not in (None, len(self.matrix)):
            raise UsageError(f"{asked} members are asked for, but the decomposition makes {len(self.matrix)}.")
        return len(self.matrix)

    def plan(
        self, members: int, stages: Sequence[AnyStage], aggregator: Aggregator | None = None, folds: int | None = None
    ) -> Plan:
        """A plan of so many models, over which the learners take turns. Most learners' models are one member each.

        aggregator: serves only if the recipe names none.
        folds: each of those models is there this many times, leaving another fold of the rows out.
        """
        if members < len(self.learners):
            raise UsageError(f"there are {len(self.learners)} learners for only {members} members.")
        if folds and self.trained_models:
            raise UsageError("the trained models may have seen the rows that its folds would hold out.")
        turns = [model % len(self.learners) for model in range(members) for _ in range(folds or 1)]
        families = tuple(turn for turn in turns for _ in range(self.learners[turn].members_per_model))
        if len(families) > limits.MEMBERS:
            raise UsageError(f"it would have {len(families):,} members; the limit is {limits.MEMBERS:,}.")
        if self.matrix is not None and len(families) != len(self.matrix):
            raise UsageError(
                f"its {len(turns)} models hold {len(families)} members, but the decomposition makes {len(self.matrix)}."
            )
        coding = Coding(
            task=self.data.task,
            members=len(families),
            matrix=self.matrix,
            boundary=self.loss.boundary,
            families=families if folds or self._out_of_bag(stages) else None,
        )
        return Plan(
            models=tuple(self.learners[turn] for turn in turns),
            coding=coding,
            aggregator=self.aggregator or aggregator or self.plain_aggregator,
            loss=self.loss,
            stages=tuple(stages),
            train=self.train,
            folds=folds,
        )

    def _out_of_bag(self, stages: Sequence[AnyStage]) -> bool:
        """With no validation rows, those that a model's bootstrap sample missed are its held-out ones."""
        samplers = {stage.rows for stage in stages if isinstance(stage, Stage)}
        sees_all = self.trained_models or any(learner.tuning for learner in self.learners)
        return samplers == {"bootstrap"} and not self.data.validation_rows and self.matrix is None and not sees_all


@component
class Method(Component, ABC):
    """A way to train an ensemble. `defaults` is a partial recipe, which lies under the user's."""

    kind = "method"
    defaults: ClassVar[Mapping[str, Any]] = {}

    @abstractmethod
    def plan(self, setup: Setup) -> Plan: ...
