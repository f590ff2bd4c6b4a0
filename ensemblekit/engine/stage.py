"""One stage: its epochs, and what happens between them."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
from torch import Tensor

from ensemblekit import limits
from ensemblekit.engine.batches import Batches
from ensemblekit.engine.keeper import Keeper
from ensemblekit.engine.meter import LossMeter
from ensemblekit.engine.phase import PhaseRun
from ensemblekit.engine.state import Job, State, prefixed, under
from ensemblekit.engine.team import Team
from ensemblekit.engine.validator import Validator
from ensemblekit.objectives.step import Step
from ensemblekit.plan.actions import Action, Copy, EpochFigures, Restart, ScaleRate, Stop, Validation
from ensemblekit.plan.plan import Stage
from ensemblekit.plan.schedules import Progress
from ensemblekit.recipe.schema import Keep
from ensemblekit.seeds import derive_seed

_STEPS_BETWEEN_LOOKS = 25
_SECONDS_BETWEEN_LOOKS = 0.5


class StageRun:
    """Goes on from wherever `state.within` stands. `work` is the span of the whole run's work that it covers."""

    def __init__(self, job: Job, stage: Stage, state: State, work: tuple[float, float]) -> None:
        self._job, self._stage, self._state, self._work = job, stage, state, work
        ensemble, plan = job.ensemble, job.plan
        self._epochs = plan.epochs_of(stage)
        state.within = {"step": 0, "rate_factor": 1.0, **state.within}
        self._within = state.within
        self._team = Team(ensemble, stage, job.world, plan.train)
        self._batches = Batches(job, stage, state.stage)
        self._phases = [
            PhaseRun(phase, plan, ensemble, self._team, derive_seed(job.seed, "phase", state.stage, number))
            for number, phase in enumerate(stage.phases)
        ]
        active = sorted({member for phase in stage.phases for member in phase.candidates(len(plan.members))})
        state.trained = sorted({*state.trained, *active})
        self._meter = LossMeter(stage.name, self._within.setdefault("losses", {}))
        self._validator = Validator(job, active)
        self._keeper = Keeper(ensemble, self._trusted_keep(), active, self._within.setdefault("kept", {}))

    def steps(self) -> Iterator[bool]:
        """Trains, pausing wherever a checkpoint can be made. Yields whether an epoch has just ended.

        One process pauses after each step. Several must agree on a checkpoint, so they pause only now and then.
        """
        job, within, per_epoch = self._job, self._within, len(self._batches)
        job.observer.stage_started(self._stage.name, f"{self._team.group.description} on {job.ensemble.device}")
        last_look = 0.0
        while within["step"] < self._epochs * per_epoch and not self._keeper.all_stopped:
            for batch in self._batches.epoch(*divmod(within["step"], per_epoch)):
                at = Progress(within["step"], per_epoch, self._epochs)
                made: list[Step] = []
                for phase in self._phases:
                    made = phase.step(batch, at, within["rate_factor"], self._meter, made)
                within["step"] += 1
                ended = within["step"] % per_epoch == 0
                regular = ended or at.step % _STEPS_BETWEEN_LOOKS == 0
                if regular or time.monotonic() > last_look + _SECONDS_BETWEEN_LOOKS:
                    self._look(at)
                    last_look = time.monotonic()
                if ended:
                    self._end_epoch(at)
                if regular or job.world.size == 1:
                    yield ended
        self._keeper.restore()

    def state_tensors(self) -> dict[str, Tensor]:
        """Also brings the members and `state` up to date."""
        self._synchronise()
        own: dict[str, Tensor] = {}
        for number, phase in enumerate(self._phases):
            own |= prefixed(f"phase{number}", phase.updater.state_tensors())
        tensors = prefixed("kept", self._keeper.state_tensors())
        for _, part in self._job.world.collect(None, own):
            tensors.update(part)
        return tensors

    def load_state_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        self._keeper.load_state_tensors(under("kept", tensors))
        for number, phase in enumerate(self._phases):
            phase.updater.load_state_tensors(under(f"phase{number}", tensors))

    def _trusted_keep(self) -> Keep:
        keep, rows = self._stage.keep or self._job.plan.train.keep, len(self._job.splits.validation)
        if keep != "last" and rows < limits.TRUSTED_VALIDATION_ROWS:
            self._job.note(self._state, f"{rows} validation rows are too few to choose an epoch, so the last is kept.")
            return "last"
        return keep

    def _look(self, at: Progress) -> None:
        self._meter.flush()
        start, end = self._work
        done = start + (end - start) * (at.step + 1) / (at.steps_per_epoch * at.epochs)
        losses = {name: loss for phase in self._meter.by_phase().values() for name, loss in phase.items()}
        self._job.observer.progressed(done, at.epoch + 1, at.epochs, losses)

    def _synchronise(self) -> None:
        self._meter.flush()
        self._team.store()
        world, members = self._job.world, len(self._team.members)
        if world.size > 1:
            for rank, (sums, _) in enumerate(world.collect(self._within["losses"], {})):
                self._meter.adopt(sums, world.share(members, rank))

    def _end_epoch(self, at: Progress) -> None:
        self._synchronise()
        validation = self._validator.measure(self._state.trained)
        self._keeper.consider(validation)
        record = self._record(at, validation)
        figures = EpochFigures(
            epoch=at.epoch + 1,
            epochs=at.epochs,
            member_losses=self._meter.by_member(len(self._team.members)),
            validation=validation,
            members=self._team.members,
        )
        states = self._within.setdefault("controllers", [{} for _ in self._stage.controllers])
        for controller, state in zip(self._stage.controllers, states, strict=True):
            for action in controller.after_epoch(figures, state):
                self._act(action, at)
                record.setdefault("actions", []).append({"action": type(action).__name__, **attrs.asdict(action)})
        if "actions" in record:
            self._team.group.load()
        self._meter.reset()
        self._state.history.append(record)
        self._job.observer.epoch_ended(record)

    def _record(self, at: Progress, validation: Validation | None) -> dict[str, Any]:
        record: dict[str, Any] = {
            "stage": self._stage.name,
            "epoch": at.epoch + 1,
            "epochs": at.epochs,
            "rate": self._phases[0].rate(at) * self._within["rate_factor"],
            "losses": self._meter.by_phase(),
        }
        if validation is not None:
            record["validation"] = {
                "loss": validation.loss,
                "accuracy": validation.accuracy,
                "member_losses": validation.member_losses.tolist(),
            }
        return record

    def _act(self, action: Action, at: Progress) -> None:
        match action:
            case Restart(member):
                fresh = self._job.ensemble.new_member(member, self._job.seed, "restart", self._state.stage, at.epoch)
                self._job.plan.members[member].start(fresh)
                self._overwrite(member, fresh.state_dict())
            case Copy(source, target):
                self._overwrite(target, self._team.members[source].state_dict())
                self._state.trained = sorted({*self._state.trained, target})
            case Stop(member):
                self._keeper.stop(member)
            case ScaleRate(factor):
                self._within["rate_factor"] = factor

    def _overwrite(self, member: int, weights: Mapping[str, Tensor]) -> None:
        self._team.members[member].load_state_dict(weights)
        self._validator.forget(member)
        for phase, run in zip(self._stage.phases, self._phases, strict=True):
            if phase.update == "members":
                run.updater.forget(member)
