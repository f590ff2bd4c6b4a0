"""The engine's outer loop.

for each stage:                          training.py
    for each epoch:                      stage.py
        for each batch:                  batches.py
            for each phase:              phase.py
                run its members, sum its objectives, backward, step
            checkpoint, if one is due
        validate, keep the best weights, do what the controllers ask
"""

import itertools
import time
from collections.abc import Mapping

import attrs
import torch
from torch import Tensor

from ensemblekit import limits
from ensemblekit.engine.devices import training_on
from ensemblekit.engine.stage import StageRun
from ensemblekit.engine.state import Checkpoints, Job, State, prefixed, under
from ensemblekit.engine.world import World
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import RunError
from ensemblekit.plan.plan import FitStage, Plan, Stage
from ensemblekit.seeds import seeded


def train(job: Job, device: torch.device, checkpoints: Checkpoints) -> State:
    """Carry out the plan, or what the last checkpoint left of it. The ensemble ends on `device`, in eval mode."""
    ensemble, plan = job.ensemble, job.plan
    started = time.perf_counter()
    state, tensors = _load(job.world, checkpoints)
    started -= state.seconds
    if tensors:
        ensemble.load_state_dict(under("model", tensors))
    ensemble.to(device)
    job = attrs.evolve(job, splits=attrs.evolve(job.splits, train=job.splits.train.resident_on(device)))
    for note in job.splits.notes:
        job.note(state, note)

    def save(stage_tensors: dict[str, Tensor], place: str) -> None:
        _check_weights(ensemble, place)
        state.seconds = time.perf_counter() - started
        checkpoints.save(state, prefixed("model", ensemble.state_dict()) | prefixed("stage", stage_tensors))

    marks = _work_marks(plan)
    with training_on(device):
        for stage in plan.stages[state.stage :]:
            if isinstance(stage, Stage):
                run = StageRun(job, stage, state, (marks[state.stage], marks[state.stage + 1]))
                run.load_state_tensors(under("stage", tensors))
                tensors = {}
                for epoch_ended in run.steps():
                    if epoch_ended:
                        checkpoints.log(state.history[-1])
                    due, stopping = job.world.anyone(checkpoints.due(epoch_ended=epoch_ended), checkpoints.stopping)
                    if due or stopping:
                        save(run.state_tensors(), stage.name)
                    if stopping:
                        raise KeyboardInterrupt
            elif isinstance(stage, FitStage):
                _fit(job, stage, state)
            else:
                with seeded(job.seed, "edit", state.stage), torch.no_grad():
                    stage.edit(ensemble)
            _check_weights(ensemble, stage.name)
            ensemble.eval()
            state.stage, state.within = state.stage + 1, {}
    save({}, "end")
    state.seconds = time.perf_counter() - started
    return state


def _load(world: World, checkpoints: Checkpoints) -> tuple[State, Mapping[str, Tensor]]:
    """Only the first rank needs to see the run folder."""
    state, tensors = checkpoints.load() or (State(), {})
    facts, shared = world.from_rank(0, attrs.asdict(state), tensors)
    return State(**facts), shared


def _fit(job: Job, stage: FitStage, state: State) -> None:
    rows = job.splits.validation
    if len(rows) < limits.TRUSTED_VALIDATION_ROWS:
        job.note(state, f"{len(rows)} validation rows are too few to {stage.name}, so that step is left out.")
    else:
        stage.fit(job.ensemble, job.ensemble.outputs_on(rows), job.ensemble.training_targets(rows.targets))


def _check_weights(ensemble: Ensemble, stage: str) -> None:
    parts = {f"member {number}": member for number, member in enumerate(ensemble.members)}
    for name, module in (parts | {"the aggregator": ensemble.aggregator}).items():
        # Buffers may hold infinities on purpose, as attention masks do.
        sound = [weight.isfinite().all() for weight in module.parameters()]
        sound += [~buffer.isnan().any() for buffer in module.buffers()]
        if sound and not torch.stack(sound).all():
            raise RunError(f"training diverged in stage {stage!r}: the weights of {name} are not finite.")


def _work_marks(plan: Plan) -> list[float]:
    """The share of the run that lies before each stage, and then 1, judged by members' passes over the rows."""
    work = [
        plan.epochs_of(stage)
        * sum(
            (phase.draw or len(phase.candidates(len(plan.members)))) * (1 if phase.update == "members" else 0.3)
            for phase in (stage.phases if isinstance(stage, Stage) else ())
            if not phase.reuse_outputs
        )
        for stage in plan.stages
    ]
    return [done / (sum(work) or 1) for done in itertools.accumulate(work, initial=0)]
