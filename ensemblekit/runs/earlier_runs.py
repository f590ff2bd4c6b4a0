"""A recipe's earlier runs: joined as the models of a new ensemble, or trained further."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from ensemblekit.contracts.component import evolve
from ensemblekit.contracts.dataset import Dataset
from ensemblekit.contracts.decoder import Decoder
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.learner import Learner
from ensemblekit.contracts.plan import Plan
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.data.raw_inputs import prepared_anew
from ensemblekit.data.splitting import Splits
from ensemblekit.model.builder import build_aggregator
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.model.nested import NestedLearner
from ensemblekit.model.per_model import PerModel
from ensemblekit.model.training_rows import TrainingRows
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.references import Combine, EarlierRun, InMemory
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.folder import RunFolder


def with_runs_loaded(recipe: Recipe, catalog: Catalog) -> Recipe:
    def loaded(learner: Learner) -> Learner:
        if not isinstance(learner, EarlierRun) or learner.loaded is not None:
            return learner
        if learner.path is None:
            raise UsageError("the learner run needs learner.path, the folder of a finished run.")
        return evolve(learner, loaded=RunFolder(learner.path).read_ensemble(catalog))

    return evolve(recipe, learner=tuple(map(loaded, recipe.learner)))


def earlier_ensembles(recipe: Recipe) -> list[Ensemble]:
    """None at all unless every learner is an earlier run."""
    ensembles = [learner.loaded for learner in recipe.learner if isinstance(learner, EarlierRun)]
    return ensembles if len(ensembles) == len(recipe.learner) else []


def trains_further(recipe: Recipe) -> bool:
    return len(earlier_ensembles(recipe)) == 1 and not isinstance(recipe.method, Combine)


def known_preprocessing(recipe: Recipe) -> Preprocessing | None:
    """How the earlier runs read their rows, if the recipe has such."""
    if not (ensembles := earlier_ensembles(recipe)):
        return None
    return ensembles[0].preprocessing if trains_further(recipe) else PerModel([own.preprocessing for own in ensembles])


def as_models(ensembles: Sequence[Ensemble]) -> tuple[Learner, ...]:
    """A learner for each. The first decides the classes and their order."""
    task = ensembles[0].coding.task
    for number, ensemble in enumerate(ensembles):
        found = ensemble.coding.task
        if sorted(found.match(task)) != list(range(len(found.column_names))):
            odd = ", ".join(sorted(set(task.column_names) ^ set(found.column_names))[:10])
            raise UsageError(f"models 0 and {number} do not have the same classes or values; only one has {odd}.")
    return tuple(NestedLearner(source=copy.deepcopy(ensemble).cpu()) for ensemble in ensembles)


def rows_trained_on(recipe: Recipe) -> TrainingRows:
    """By any member of the earlier runs."""
    known, preprocessing = TrainingRows(), known_preprocessing(recipe)
    for number, ensemble in enumerate(earlier_ensembles(recipe)):
        entry = (
            preprocessing.names[number] if isinstance(preprocessing, PerModel) and not trains_further(recipe) else None
        )
        known = known.with_keys(ensemble.training_rows.keys, entry)
    return known


def for_earlier_runs(splits: Splits, recipe: Recipe, dataset: Dataset) -> Splits:
    """The rows as those runs read and label them. Held-out rows that a member trained on are left out."""
    preprocessing, task = known_preprocessing(recipe), earlier_ensembles(recipe)[0].coding.task
    assert preprocessing is not None
    read_already = isinstance(recipe.data, InMemory)
    only_fits = isinstance(recipe.method, Combine) and not (recipe.aggregator and recipe.aggregator.learned)
    known, numbers = rows_trained_on(recipe), _numbers_trained_on(recipe, dataset)
    notes, parts = list(splits.notes), {}
    for name, rows in splits.parts().items():
        rows = rows.with_targets(task.adopt(dataset.task, rows.targets)) if len(rows) else rows
        if not (read_already or (name == "train" and only_fits)):
            rows = prepared_anew(rows, preprocessing)
        if name != "train" and len(rows) and not rows.own_steps:
            seen = torch.cat([known.include(prepared) for prepared in rows.in_order(4096)])
            if name in splits.cut:
                seen |= torch.isin(rows.index, numbers)
            if seen.any():
                notes.append(f"{int(seen.sum()):,} {name} rows are left out, since a member was trained on them.")
                rows = rows.subset((~seen).nonzero()[:, 0])
        parts[name] = rows
    return evolve(splits, **parts, notes=tuple(notes))


def continued(earlier: Ensemble, plan: Plan, seed: int) -> Ensemble:
    """A copy of a trained ensemble, under the plan's aggregator and with nothing fitted on held-out rows."""
    if plan.models != earlier.learners or plan.coding.matrix != earlier.coding.matrix:
        raise UsageError(
            "the method makes other models than the trained ensemble has. To train it further, use a method that "
            "keeps them, such as deep, and the decomposition that it was trained with."
        )
    ensemble = copy.deepcopy(earlier).cpu()
    ensemble.coding, ensemble.decoder, ensemble.metrics = plan.coding, Decoder(plan.coding), {}
    if not (plan.aggregator.learned and plan.aggregator == earlier.aggregation):
        ensemble.aggregation = plan.aggregator
        ensemble.aggregator = build_aggregator(plan.aggregator, plan.coding, seed).eval()
    ensemble.temperature.fill_(1)
    ensemble.decision_shift.zero_()
    return ensemble


def _numbers_trained_on(recipe: Recipe, dataset: Dataset) -> Tensor:
    """Of runs on this very data. Numbers also tell rows of few possible values apart, and serve for format 1."""
    folders = [RunFolder(run.path) for run in recipe.learner if isinstance(run, EarlierRun) and run.path]
    same = [folder.row_numbers("train") for folder in folders if folder.data_digest() == dataset.train.digest]
    return torch.cat([torch.empty(0, dtype=torch.long), *same])
