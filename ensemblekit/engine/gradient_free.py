"""Fitting the models that need no gradients."""

from collections.abc import Iterator
from typing import Any

import torch

from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.inputs import Batch, join_inputs, move_inputs
from ensemblekit.contracts.learner import FitData
from ensemblekit.contracts.rows import Rows
from ensemblekit.contracts.seeds import derive_seed, drawing
from ensemblekit.contracts.stages import GradientFreeStage
from ensemblekit.engine.executor import share_models
from ensemblekit.engine.held_out import HeldOut
from ensemblekit.engine.job import Job
from ensemblekit.engine.sampling import NEEDS_ROWS
from ensemblekit.engine.state import State
from ensemblekit.model.builder import entries_of

_CPU = torch.device("cpu")


def fit_models(
    job: Job, held_out: HeldOut, stage: GradientFreeStage, state: State, work: tuple[float, float]
) -> Iterator[None]:
    """Each rank fits one model at a time. Pauses after each round, where a checkpoint can be made."""
    ensemble, world, sampler = job.ensemble, job.world, held_out.sampler
    job.observer.stage_started(stage.name, f"{len(stage.models)} models on cpu")
    if job.splits.train.own_steps:
        raise UsageError(NEEDS_ROWS)
    while (done := state.within.get("fitted", 0)) < len(stage.models):
        together = stage.models[done : done + world.size]
        for model in (own := together[world.rank :][:1]):
            rows, held = job.splits.train.subset(sampler.places(model, stage.rows)), sampler.held_out_by(model)
            data = FitData(
                train=_whole(job, model, rows),
                held_out=_whole(job, model, held) if held_out.trusted and len(held) else None,
                task=job.plan.coding.task,
                metric=job.plan.train.metric,
                seed=derive_seed(job.seed, "fit", model) % 2**31,
            )
            with drawing(data.seed):
                ensemble.learners[model].fit(ensemble.models[model].cpu(), data)
            ensemble.models[model].to(ensemble.device)
        share_models(ensemble, world, own)
        held_out.forget(together)
        state.within["fitted"] = done = done + len(together)
        job.observer.progressed(work[0] + (work[1] - work[0]) * done / len(stage.models), done, len(stage.models), {})
        yield


@torch.no_grad()
def _whole(job: Job, model: int, rows: Rows) -> Batch:
    ensemble, entry = job.ensemble, entries_of(job.ensemble.preprocessing, job.ensemble.learners)[model]
    batches = []
    for prepared in rows.in_order(ensemble.batch_size):
        inputs: Any = prepared if rows.ready else ensemble.model_inputs(prepared)
        batches.append(move_inputs(inputs if entry is None else inputs[entry], _CPU))
    targets = job.plan.coding.task.training_targets(rows.targets)
    return Batch(join_inputs(batches), targets, rows.index, job.weighting.weigh(rows.targets, rows.weights))
