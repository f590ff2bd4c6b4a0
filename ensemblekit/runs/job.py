"""From a recipe and its data to a trained ensemble and its figures. Nothing here touches a file."""

import copy
from typing import Any

import torch
from torch import Tensor

from ensemblekit.components.catalog import Catalog
from ensemblekit.data.adapting import fit_to_learners
from ensemblekit.data.dataset import Dataset
from ensemblekit.data.rows import Rows
from ensemblekit.data.splitting import split
from ensemblekit.engine.observer import Observer
from ensemblekit.engine.rehearsal import rehearse
from ensemblekit.engine.state import Checkpoints, Job
from ensemblekit.engine.training import train
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import RunError
from ensemblekit.evaluation.figures import count_parameters, measure
from ensemblekit.evaluation.remarks import remarks
from ensemblekit.files import FORMAT_VERSION
from ensemblekit.learners.earlier_runs import EarlierRun
from ensemblekit.members.memory import room_for_training
from ensemblekit.plan.making import make_plan
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.joining import join_runs
from ensemblekit.runs.result import Result
from ensemblekit.seeds import private_randomness, seeded

_SAMPLE_ROWS = 24


def prepare_job(recipe: Recipe, dataset: Dataset, catalog: Catalog, observer: Observer, source: str) -> Job:
    """Everything that can be refused is refused here."""
    job = build_job(recipe, dataset, catalog, observer, source)
    with seeded(recipe.seed, "ready"):
        job.ensemble.get_ready(job.splits.train)
    return job


def build_job(recipe: Recipe, dataset: Dataset, catalog: Catalog, observer: Observer, source: str) -> Job:
    splits = split(dataset, recipe.train)
    runs = [learner for learner in recipe.learner if isinstance(learner, EarlierRun)]
    if len(runs) == len(recipe.learner):
        recipe, dataset, splits = join_runs(runs, recipe, dataset, splits, catalog)
    else:
        dataset = fit_to_learners(dataset, recipe)
    plan = make_plan(recipe, dataset.info, source)
    preprocessing = copy.deepcopy(dataset.preprocessing)
    ensemble = Ensemble(preprocessing, plan.members, plan.aggregator, plan.coding, recipe.seed, room_for_training())
    rehearse(ensemble, plan, source)
    return Job(ensemble=ensemble, plan=plan, splits=splits, seed=recipe.seed, observer=observer)


@private_randomness()  # A caller's Dataset may draw random numbers whenever it is read.
def carry_out(
    job: Job, device: torch.device, checkpoints: Checkpoints, catalog: Catalog
) -> tuple[Result, dict[str, Tensor]]:
    """Also gives the split's row numbers and the members' outputs on the test rows."""
    ensemble, splits = job.ensemble, job.splits
    state = train(job, device, checkpoints)
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "parameters": count_parameters(ensemble),
        "train_seconds": state.seconds,
        "device": str(device),
        "aggregator": job.plan.aggregator.name,
        "classes": ensemble.class_names,
        "train_rows": len(splits.train),
        "notes": state.notes,
    }
    record = {"train_rows": splits.train.index}
    for name, rows in (("validation", splits.validation), ("test", splits.test)):
        record[f"{name}_rows"] = rows.index
        if not len(rows):
            continue
        outputs = ensemble.outputs_on(rows)
        if not (finite := outputs.isfinite().flatten(1).all(1)).all():
            raise RunError(f"member {int(finite.int().argmin())} gives outputs that are not finite on the {name} rows.")
        metrics[name] = measure(ensemble, outputs, rows.targets, catalog)
        if name == "test":
            record |= {"test_outputs": outputs, "test_targets": rows.targets}
            record |= _surest_mistakes(ensemble, outputs, rows)
            state.notes += remarks(metrics[name], ensemble.coding, rows.targets)
    ensemble.metrics = metrics
    return Result(ensemble=ensemble.cpu(), history=state.history), record


@torch.no_grad()
def _surest_mistakes(ensemble: Ensemble, outputs: Tensor, rows: Rows) -> dict[str, Tensor]:
    """A few test rows for the report, so that it can be made again without the data: the worst ones first."""
    answers = ensemble.answer(outputs).cpu()
    if ensemble.classes:
        confidence, predicted = answers.max(1)
        badness = confidence * (predicted != rows.targets)
    else:
        badness = (answers - rows.targets).abs()
    places = badness.argsort(descending=True, stable=True)[:_SAMPLE_ROWS]
    return {"sample_places": places, "sample_inputs": next(rows.read([places]))}
