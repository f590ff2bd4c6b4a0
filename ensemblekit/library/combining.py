"""Joining models that are already trained."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ensemblekit.aggregators.components import plain_aggregator
from ensemblekit.components.base import evolve
from ensemblekit.components.catalog import Catalog
from ensemblekit.components.discovery import discover
from ensemblekit.data.dataset import Dataset
from ensemblekit.data.labels import TaskKind, encode_labels
from ensemblekit.data.preprocessing import Standardised
from ensemblekit.data.sources import InMemory
from ensemblekit.engine.observer import Observer
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.learners.earlier_runs import EarlierRun
from ensemblekit.learners.own_modules import OwnModule
from ensemblekit.library.fitting import Named, embeds, train_in_memory
from ensemblekit.library.own_data import RawRows, own_dataset
from ensemblekit.recipe.loading import PathName, load_recipe
from ensemblekit.runs.folder import RunFolder
from ensemblekit.runs.running import Place
from ensemblekit.task import Coding, Label, Task


def combine(
    models: Sequence[nn.Module | PathName],
    x: Any,
    y: Any,
    *,
    aggregator: Named | None = None,
    classes: Sequence[Sequence[Label] | None] | None = None,
    task: TaskKind | None = None,
    out: PathName | None = None,
    device: str | torch.device = "auto",
    catalog: Catalog | None = None,
) -> Ensemble:
    """Join trained models, and fit only the aggregator and the temperature. The models stay as they are.

    models: torch modules, ensembles or run folders. A module gets x as it is; the others preprocess it their own way.
    x, y: rows that none of the models was trained on: arrays, a list of image files, or a table.
    classes: for each model that is a module, the labels of its outputs in order. By default y's labels, sorted.
    """
    catalog = catalog or discover()
    if not models or len(classes or models) != len(models):
        raise UsageError("combine needs at least one model, and if classes are given, one entry for each model.")
    given = [RunFolder(m).read_ensemble(catalog) if isinstance(m, str | PathLike) else m for m in models]
    kinds = [model.coding.task.kind for model in given if isinstance(model, Ensemble)]
    found, (targets,) = encode_labels({"y": y}, task or next(iter(kinds), "classification" if classes else None))
    ensembles = [
        model if isinstance(model, Ensemble) else _around(model, Task(classes=tuple(own)) if own else found, x, y)
        for model, own in zip(given, classes or [None] * len(given), strict=True)
    ]

    runs = [EarlierRun(path=Path(), loaded=ensemble) for ensemble in ensembles]
    tables = {"data": InMemory(), "learner": runs, "method": "combine", "train": {"test": 0}}
    recipe = load_recipe(tables | ({"aggregator": aggregator} if aggregator else {}), catalog)
    rows = RawRows(x, targets)
    dataset = Dataset(task=found, preprocessing=Standardised((1,)), train=rows, validation=rows)
    return train_in_memory(recipe, dataset, Place(out=out, resume=False, device=device), Observer(), catalog)


def _around(module: nn.Module, task: Task, x: Any, y: Any) -> Ensemble:
    """An ensemble of that one module."""
    learner = OwnModule(source=module, weights="own", regression=not task.classes)
    dataset = own_dataset({"train": (x, y)}, task.kind, as_given=True, embeds=embeds(learner))
    learner = evolve(learner, whole_numbers=dataset.preprocessing.example().dtype == torch.long)
    coding = Coding(task=task, members=1)
    dataset.preprocessing.fit(dataset.train)
    return Ensemble(dataset.preprocessing, [learner], plain_aggregator(coding), coding, seed=0)
