"""One stage: its epochs, and what happens between them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import attrs
from torch import Tensor

from ensemblekit.contracts.controller import Copy, EpochFigures, Load, Restart, ScaleRate, Stop, Validation
from ensemblekit.contracts.inputs import Batch
from ensemblekit.contracts.progress import Progress
from ensemblekit.contracts.seeds import derive_seed, drawing
from ensemblekit.contracts.stages import Stage
from ensemblekit.contracts.train import Keep
from ensemblekit.engine.batches import Batches
from ensemblekit.engine.best_weights import BestWeights
from ensemblekit.engine.controlling import Controllers
from ensemblekit.engine.executor import ModelExecutor
from ensemblekit.engine.held_out import HeldOut
from ensemblekit.engine.job import Job
from ensemblekit.engine.meter import LossMeter
from ensemblekit.engine.phase import PhaseRun
from ensemblekit.engine.replay import Replay
from ensemblekit.engine.state import State
from ensemblekit.engine.step import TrainingStep
from ensemblekit.model.backends.choice import share_weights
from ensemblekit.model.builder import fresh_weights
from ensemblekit.model.files import prefixed, under

_STEPS_BETWEEN_LOOKS = 25
_SECONDS_BETWEEN_LOOKS = 0.5


class StageRun:
    """Goes on from wherever `state.within` stands. `work` is the span of the whole run's work that it covers."""

    def __init__(self, job: Job, held_out: HeldOut, stage: Stage, state: State, work: tuple[float, float]) -> None:
        self._job, self._held_out, self._stage, self._state, self._work = job, held_out, stage, state, work
        ensemble, plan = job.ensemble, job.plan
        self._epochs = plan.epochs_of(stage)
        state.within = {"step": 0, "rate_factor": 1.0, **state.within}
        self._within = state.within
        self._executor = executor = ModelExecutor(ensemble, plan, stage, job.world, job.speed, len(job.splits.train))
        self._batches = Batches(job, held_out.sampler, stage, state.stage, executor.replicas)
        self._phases = [
            PhaseRun(phase, plan, ensemble, executor, derive_seed(job.seed, "phase", state.stage, number))
            for number, phase in enumerate(stage.phases)
        ]
        state.trained = sorted({*state.trained, *executor.active})
        self._updated = plan.models_in(*(phase for phase in stage.phases if phase.update == "members"))
        self._meter = LossMeter(stage.name, self._within.setdefault("losses", {}))
        kept = self._within.setdefault("kept", {})
        self._best = BestWeights(job, held_out, self._trusted_keep(), executor.active, kept)
        self._controllers = Controllers(stage.controllers, executor.blocks(), self._within)

    def steps(self) -> Iterator[bool]:
        """Trains, pausing wherever a checkpoint can be made. Yields whether an epoch has just ended.

        One process pauses after each step. Several must agree on a checkpoint, so they pause only now and then.
        """
        job, within, per_epoch = self._job, self._within, len(self._batches)
        device, take_step, how = job.ensemble.device, self._take_step, self._executor.group.description
        if self._executor.may_replay and all(phase.replayable for phase in self._phases):
            take_step, how = Replay(take_step, len(self._phases), device).step, f"{how} in a CUDA graph"
        job.observer.stage_started(self._stage.name, f"{how} on {device}")
        last_look = 0.0
        while within["step"] < self._epochs * per_epoch and not self._best.settled:
            for batch in self._batches.epoch(*divmod(within["step"], per_epoch)):
                at = Progress(within["step"], per_epoch, self._epochs)
                take_step(batch, at, [phase.rate(at) * within["rate_factor"] for phase in self._phases], self._meter)
                if self._controllers.act_after_steps:
                    with self._drawing("after step", at):
                        self._controllers.after_step(at)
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
        if self._controllers.stand_in:
            self._controllers.swap()
            self._executor.store()
        self._best.restore()
        self._held_out.forget(self._updated)

    def state_dict(self) -> dict[str, Tensor]:
        """Also brings the models and `state` up to date."""
        self._synchronise()
        own = prefixed("controllers", self._controllers.state_dict())
        for number, phase in enumerate(self._phases):
            own |= prefixed(f"phase{number}", phase.updater.state_dict())
        tensors = prefixed("kept", self._best.state_dict())
        for _, part in reversed(self._job.world.collect(None, {} if self._executor.replicas.rank else own)):
            tensors.update(part)
        return tensors

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        self._best.load_state_dict(under("kept", tensors))
        self._controllers.load_state_dict(under("controllers", tensors), self._job.ensemble)
        for number, phase in enumerate(self._phases):
            phase.load_state_dict(under(f"phase{number}", tensors))

    def _take_step(self, batch: Batch, at: Progress, rates: Sequence[float | Tensor], meter: LossMeter) -> None:
        made: list[TrainingStep] = []
        for phase, rate in zip(self._phases, rates, strict=True):
            made = phase.step(batch, at, rate, meter, made)

    def _drawing(self, purpose: str, at: Progress) -> AbstractContextManager[None]:
        return drawing(derive_seed(self._job.seed, purpose, self._state.stage, at.step), self._job.ensemble.device)

    def _trusted_keep(self) -> Keep:
        keep, rows = self._job.plan.keep_of(self._stage), len(self._held_out)
        if keep != "last" and not self._held_out.trusted:
            self._job.note(self._state, f"{rows} validation rows are too few to choose an epoch, so the last is kept.")
            return "last"
        if keep == "best_per_member" and share_weights(self._executor.models):
            return "best"  # A shared weight cannot be of one epoch for one model and of another for the next.
        return keep

    def _look(self, at: Progress) -> None:
        self._meter.flush()
        start, end = self._work
        done = start + (end - start) * (at.step + 1) / (at.steps_per_epoch * at.epochs)
        self._job.observer.progressed(done, at.epoch + 1, at.epochs, self._meter.by_objective())

    def _synchronise(self) -> None:
        self._meter.flush()
        self._executor.store()
        world, plan = self._job.world, self._job.plan
        if world.size > 1:
            for rank, (sums, _) in enumerate(world.collect(self._within["losses"], {})):
                self._meter.adopt(sums, plan.members_of(world.share(len(plan.models), rank)))

    def _end_epoch(self, at: Progress) -> None:
        self._controllers.swap()
        self._synchronise()
        self._held_out.forget(self._updated)
        with self._drawing("after epoch", at):
            validation = self._held_out.validation(self._state.trained)
            self._best.consider(validation)
            record = self._record(at, validation)
            new_weights = self._ask_controllers(at, validation, record)
        if self._controllers.stand_in:
            self._controllers.swap()
            self._executor.store()
        self._overwrite(new_weights)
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
            if metric := self._job.plan.train.metric:
                record["validation"]["metric"] = {metric.name: validation.metric}
        return record

    def _ask_controllers(
        self, at: Progress, validation: Validation | None, record: dict[str, Any]
    ) -> dict[int, Mapping[str, Tensor]]:
        """Does what they ask, except that it only gives the weights that models are to get."""
        job, model_of = self._job, self._job.plan.model_of
        new_weights: dict[int, Mapping[str, Tensor]] = {}
        if not self._stage.controllers:
            return new_weights
        figures = EpochFigures(
            epoch=at.epoch + 1,
            epochs=at.epochs,
            losses=self._meter.by_objective(),
            member_losses=self._meter.by_member(job.plan.coding.members),
            validation=validation,
            members=list(job.ensemble.members),
        )
        for action in self._controllers.after_epoch(figures):
            match action:
                case Restart(member):
                    seed = job.seed, "restart", self._state.stage, at.epoch
                    new_weights[model_of[member]] = fresh_weights(job.ensemble, model_of[member], *seed)
                case Copy(source, target):
                    weights = new_weights.get(model_of[source]) or figures.members[source].state_dict()
                    new_weights[model_of[target]] = {name: tensor.clone() for name, tensor in weights.items()}
                    self._state.trained = sorted({*self._state.trained, model_of[target]})
                case Load(member, weights):
                    new_weights[model_of[member]] = weights
                    self._state.trained = sorted({*self._state.trained, model_of[member]})
                case Stop(member):
                    self._best.stop(model_of[member])
                case ScaleRate(factor):
                    self._within["rate_factor"] = factor
            numbers = attrs.asdict(action, recurse=False, filter=lambda field, _: field.name != "weights")
            record.setdefault("actions", []).append({"action": type(action).__name__, **numbers})
        return new_weights

    def _overwrite(self, new_weights: Mapping[int, Mapping[str, Tensor]]) -> None:
        for model, weights in new_weights.items():
            self._executor.models[model].load_state_dict(weights)
        if new_weights:
            self._executor.group.load()
        self._held_out.forget(new_weights)
        for model in new_weights:
            self._controllers.restart(model)
            for phase, run in zip(self._stage.phases, self._phases, strict=True):
                if phase.update == "members":
                    run.updater.forget(model)
