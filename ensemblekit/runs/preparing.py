"""From a recipe and its data to a job. Whatever can be refused is refused here, before any training."""

import copy
import functools

import torch

from ensemblekit.contracts.coding import DataInfo
from ensemblekit.contracts.component import evolve
from ensemblekit.contracts.dataset import Dataset
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.inputs import Inputs, tensors_of
from ensemblekit.contracts.plan import Plan
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.contracts.row_keys import telling
from ensemblekit.contracts.rows import Rows
from ensemblekit.contracts.seeds import seeded
from ensemblekit.data.splitting import Splits, split
from ensemblekit.data.weighting import Weighting
from ensemblekit.engine.dry_run import dry_run
from ensemblekit.engine.job import Job
from ensemblekit.engine.sampling import Sampler
from ensemblekit.model.builder import build_ensemble, start_ensemble
from ensemblekit.model.memory import room_for_training
from ensemblekit.model.own_modules.settling import with_first_weights
from ensemblekit.model.per_model import own_preprocessing
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.planner import make_plan
from ensemblekit.recipe.references import Combine
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.earlier_runs import (
    as_models,
    continued,
    earlier_ensembles,
    for_earlier_runs,
    rows_trained_on,
    trains_further,
)
from ensemblekit.runs.reading import preprocessing_for_learners

_SAMPLE_ROWS = 20_000
_NUMBERS_IN_A_SAMPLE = 20_000_000


def prepare_job(recipe: Recipe, dataset: Dataset, catalog: Catalog, source: str) -> Job:
    job = build_job(recipe, dataset, catalog, source)
    if not earlier_ensembles(recipe):
        with seeded(recipe.seed, "ready"):
            start_ensemble(job.ensemble, job.splits.train)
    known = rows_trained_on(recipe)
    if not isinstance(recipe.method, Combine) and (keys := job.splits.train.keys) is not None:
        known = known.with_keys({"": keys[telling(keys)]})
    job.ensemble.training_rows = known
    return job


def build_job(recipe: Recipe, dataset: Dataset, catalog: Catalog, source: str) -> Job:
    """Its ensemble has no pretrained weights yet, and nothing is downloaded. Earlier runs must be loaded."""
    splits = split(dataset, recipe.train, trains=not isinstance(recipe.method, Combine))
    earlier, further = earlier_ensembles(recipe), trains_further(recipe)
    task = earlier[0].coding.task if earlier else dataset.task
    if earlier:
        splits = for_earlier_runs(splits, recipe, dataset)
        learners = earlier[0].learners if further else as_models(earlier)
        aggregator = recipe.aggregator or (earlier[0].aggregation if further else None)
        recipe = evolve(recipe, learner=learners, aggregator=aggregator)
    if further:
        preprocessing = copy.deepcopy(earlier[0].preprocessing).cpu()
    else:
        task = task.fitted_to(splits.train.targets)
        preprocessing = own_preprocessing(recipe.learner) or preprocessing_for_learners(dataset, recipe).float()

    weighting = Weighting.of(task, recipe.train, splits.train)
    data = DataInfo(
        task=task,
        input_shape=preprocessing.input_shape,
        rows=len(splits.train),
        validation_rows=len(splits.validation),
        preprocessing=preprocessing,
        first_scores=task.first_scores(splits.train.targets),
        sample=functools.cache(lambda: _sample(preprocessing, splits.train)),
    )
    weighted = weighting.by_class is not None or splits.train.weights is not None
    plan = make_plan(recipe, data, catalog, source, weighted=weighted, further=further)
    _check_validation_weights(splits, plan)
    notes: list[str] = []
    if further:
        ensemble = continued(earlier[0], plan, recipe.seed)
    else:
        plan, notes = with_first_weights(plan, preprocessing.input_shape)
        room = room_for_training()
        ensemble = build_ensemble(preprocessing, plan.models, plan.aggregator, plan.coding, recipe.seed, room)
    if len(splits.train) < recipe.train.enough_rows and plan.train.epochs > recipe.train.epochs:
        few = f"With fewer rows than train.enough_rows ({recipe.train.enough_rows:,}; 0 turns this off)"
        notes.append(f"{few}, it trains for {plan.train.epochs} epochs in place of {recipe.train.epochs}.")
    if plan.folds and "validation" in splits.cut and len(splits.validation):
        unused = f"{len(splits.validation):,} validation rows are neither trained on nor measured"
        notes.append(f"The folds give the held-out rows, so {unused}. Set train.validation to 0.")
    job = Job(
        ensemble=ensemble,
        plan=plan,
        splits=splits,
        weighting=weighting,
        seed=recipe.seed,
        speed=recipe.speed,
        notes=(*splits.notes, *notes),
    )
    Sampler(job)  # It refuses rows that cannot make the plan's folds.
    return evolve(job, code=dry_run(job, source))


def _check_validation_weights(splits: Splits, plan: Plan) -> None:
    unweighted = len(splits.validation) and splits.validation.weights is None and plan.coding.families is None
    if unweighted and splits.train.weights is not None:
        raise UsageError(
            "the training rows have weights and the validation rows have none, so what is fitted on those would undo "
            "the weights. Give them theirs, or ones: as validation_weight, an array weights_val, or the same column."
        )


def _sample(preprocessing: Preprocessing, rows: Rows) -> Inputs | None:
    """Some rows through a fitted copy of the preprocessing; None if a DataLoader makes their batches."""
    if rows.own_steps:
        return None
    numbers = sum(tensor[0].numel() for tensor in tensors_of(preprocessing(preprocessing.example())))
    count = min(_SAMPLE_ROWS, max(256, _NUMBERS_IN_A_SAMPLE // numbers))
    with seeded("sample"), torch.no_grad():
        fitted = copy.deepcopy(preprocessing)
        fitted.fit(rows)
        sample: Inputs = fitted(next(rows.read([torch.randperm(len(rows))[:count]])))
    return sample
