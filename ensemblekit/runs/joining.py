"""Turning a recipe's earlier runs into members, and its data into rows that all of them can read."""

import copy
import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from ensemblekit.components.base import evolve
from ensemblekit.components.catalog import Catalog
from ensemblekit.data.dataset import Dataset
from ensemblekit.data.labels import match_classes, with_classes_of
from ensemblekit.data.rows import Rows
from ensemblekit.data.splitting import Splits
from ensemblekit.ensemble.joining import Joined, JoinedRows, NestedLearner
from ensemblekit.ensemble.model import Ensemble, target_scaling
from ensemblekit.errors import UsageError
from ensemblekit.learners.earlier_runs import EarlierRun
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.folder import RunFolder


def join_runs(
    runs: Sequence[EarlierRun], recipe: Recipe, dataset: Dataset, splits: Splits, catalog: Catalog
) -> tuple[Recipe, Dataset, Splits]:
    """The first run decides the classes and their order."""
    ensembles: list[Ensemble] = [run.loaded or RunFolder(run.path).read_ensemble(catalog) for run in runs]
    task = ensembles[0].coding.task
    joined = Joined([copy.deepcopy(ensemble.preprocessing).cpu() for ensemble in ensembles])
    target = () if task.classes else target_scaling(splits.train)
    learners = []
    for number, (ensemble, column) in enumerate(
        zip(ensembles, itertools.accumulate(joined.sizes, initial=0), strict=False)
    ):
        order = match_classes(ensemble.coding.task, task)
        if sorted(order) != list(range(len(ensemble.classes))):
            odd = sorted(set(task.class_names) ^ set(ensemble.class_names))
            raise UsageError(f"models 0 and {number} do not have the same classes; only one has {', '.join(odd[:10])}.")
        learners.append(NestedLearner(source=ensemble, column=column, order=order, target=target))

    seen = _rows_trained_on(runs, dataset)
    notes = list(splits.notes)

    def convert(rows: Rows, name: str) -> Rows:
        if name != "training" and rows.digest == dataset.train.digest and (used := torch.isin(rows.index, seen)).any():
            notes.append(f"{int(used.sum()):,} {name} rows are left out, since a member was trained on them.")
            rows = rows.subset((~used).nonzero()[:, 0])
        return JoinedRows(with_classes_of(task, rows, dataset.task), joined)

    parts = convert(splits.train, "training"), convert(splits.validation, "validation"), convert(splits.test, "test")
    splits = Splits(train=parts[0], validation=parts[1], test=parts[2], notes=tuple(notes))
    return evolve(recipe, learner=tuple(learners)), evolve(dataset, task=task, preprocessing=joined), splits


def _rows_trained_on(runs: Sequence[EarlierRun], dataset: Dataset) -> Tensor:
    """Known only for runs on this very data."""
    folders = [RunFolder(run.path) for run in runs if run.loaded is None]
    same = [folder.row_numbers("train") for folder in folders if folder.data_digest() == dataset.train.digest]
    return torch.cat([torch.empty(0, dtype=torch.long), *same])
