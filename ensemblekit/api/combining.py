"""Joining models that are already trained."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from ensemblekit.api.arguments import Named, data_keys, train_keys
from ensemblekit.api.fitted_models import ensemble_of_fitted, is_fitted_model
from ensemblekit.contracts.aggregator import Aggregator
from ensemblekit.contracts.coding import Coding, DataInfo
from ensemblekit.contracts.component import evolve
from ensemblekit.contracts.data_source import Given
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.observer import Observer
from ensemblekit.contracts.tasks.base import Label, TaskKind
from ensemblekit.data.in_memory import dataset_as_given
from ensemblekit.data.raw_inputs import is_path
from ensemblekit.model.builder import build_ensemble
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.model.own_modules.learner import OwnModule
from ensemblekit.model.own_modules.making import wants_whole_numbers
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.discovery import discover
from ensemblekit.recipe.loading import PathName, load_recipe
from ensemblekit.recipe.references import Combine, EarlierRun, InMemory
from ensemblekit.runs.folder import RunFolder
from ensemblekit.runs.running import RunOptions, run_recipe


def combine(
    models: Sequence[Any],
    x: Any,
    y: Any = None,
    *,
    aggregator: Named | None = None,
    classes: Sequence[Sequence[Label] | None] | None = None,
    task: TaskKind | None = None,
    sample_weight: Any = None,
    out: PathName | None = None,
    device: str | torch.device = "auto",
    catalog: Catalog | None = None,
    **train: Any,
) -> Ensemble:
    """Join trained models, and fit only the aggregator and the temperature. The models stay as they are.

    models: torch modules, fitted models in scikit-learn's style, ensembles or run folders. The first two get x as it
        is; the others preprocess it their own way. With a scikit-learn-style model the result cannot be saved.
    x, y: as for `fit`. Rows that an ensemble or a run was trained on are left out; give none that a module was.
    classes: for each model that is a module, the labels of its outputs in order. By default y's labels, sorted.
    train: options of a recipe's [train], such as metric="auc".
    """
    catalog = catalog or discover()
    if not models or len(classes or models) != len(models):
        raise UsageError("combine needs at least one model, and if classes are given, one entry for each model.")
    if out is not None and any(map(is_fitted_model, models)):
        raise UsageError("a scikit-learn-style model could only be saved as a pickle, so leave `out` out.")
    loaded = [RunFolder(model).read_ensemble(catalog) if is_path(model) else model for model in models]
    kinds = [model.coding.task.kind for model in loaded if isinstance(model, Ensemble)]
    kinds += ["classification" if hasattr(own, "classes_") else "regression" for own in filter(is_fitted_model, loaded)]
    kind = task or next(iter(kinds), "classification" if classes else None)
    given, changes = data_keys(Given(x=x, y=y, weights=sample_weight, task=kind))
    runs = [
        EarlierRun(loaded=model if isinstance(model, Ensemble) else _alone(model, own, given, catalog))
        for model, own in zip(loaded, classes or [None] * len(loaded), strict=True)
    ]

    tables = {"data": InMemory(), "learner": runs, "method": Combine()}
    changes |= train_keys({"test": 0, **train}) | ({"aggregator": aggregator} if aggregator else {})
    names_source = "data.target" in changes or (is_path(x) and given.y is None)
    recipe = load_recipe(tables, catalog, data=given if names_source else None, overrides=changes)
    options = RunOptions(out=out, device=device, needs_folder=False)
    return run_recipe(recipe, Combine.name, options, Observer(), catalog, given).ensemble


def _alone(module: Any, classes: Sequence[Label] | None, given: Given, catalog: Catalog) -> Ensemble:
    """An ensemble of that one model."""
    if is_fitted_model(module):
        return ensemble_of_fitted(module, given, catalog)
    if not isinstance(module, nn.Module):
        raise UsageError(
            f"found a {type(module).__name__} as a model. Allowed: a module, a model with a predict method, an "
            "ensemble or a run folder."
        )
    dataset = dataset_as_given(given, partial(wants_whole_numbers, [module]), None, trains=False)
    task, preprocessing = dataset.task, dataset.preprocessing
    if classes:
        task = evolve(task, classes=tuple(classes), class_names=tuple(map(str, classes)))
    data = DataInfo(task=task, input_shape=preprocessing.input_shape, preprocessing=preprocessing)
    # Its outputs are in the target's units already.
    learner = evolve(OwnModule(source=module, weights="own").settle(data), offset=(), scale=())
    preprocessing.fit(dataset.train)
    aggregator = catalog.of(Aggregator)[task.default_aggregator]()
    return build_ensemble(preprocessing, [learner], aggregator, Coding(task=task, members=1), seed=0)
