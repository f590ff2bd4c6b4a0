"""Training with no recipe file."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ensemblekit.components.base import Component, evolve
from ensemblekit.components.catalog import Catalog
from ensemblekit.components.discovery import discover
from ensemblekit.components.kinds import Learner
from ensemblekit.data.dataset import Dataset
from ensemblekit.data.labels import TaskKind
from ensemblekit.data.rows import number_groups
from ensemblekit.data.sources import InMemory
from ensemblekit.engine.devices import choose_device
from ensemblekit.engine.observer import Observer
from ensemblekit.engine.state import Checkpoints
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.learners.own_modules import Modules, OwnModule
from ensemblekit.library.own_data import own_dataset
from ensemblekit.recipe.loading import PathName, load_recipe
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.job import carry_out, prepare_job
from ensemblekit.runs.running import Place, run_recipe
from ensemblekit.seeds import seeded

Named = str | Mapping[str, Any] | Component


def fit(
    learner: Modules | Named | Sequence[Named],
    x: Any,
    y: Any = None,
    *,
    members: int | None = None,
    method: Named = "custom",
    decomposition: Named | None = None,
    aggregator: Named | None = None,
    diversity: Sequence[Named] = (),
    task: TaskKind | None = None,
    pretrained: bool | None = None,
    groups: Any = None,
    validation_data: Any = None,
    test_data: Any = None,
    seed: int = 0,
    out: PathName | None = None,
    resume: bool = False,
    device: str | torch.device = "auto",
    observer: Observer | None = None,
    catalog: Catalog | None = None,
    **train: Any,
) -> Ensemble:
    """Train an ensemble, and return it with its figures in `metrics`. Nothing is written unless `out` is given.

    learner: a module, a class or a factory; a registered learner's name or table; or a list of these.
    x, y: arrays; or as x a Dataset or DataLoader of pairs or dicts. Your own modules get x as it is.
    method: by default, independent members.
    pretrained: whether a module's weights are to be kept. By default they are if they look trained.
    groups: a label for each row; rows with one label stay on one side of every split.
    validation_data, test_data: (x, y) or a Dataset. No test rows are held out unless `test` is given.
    train: any option of a recipe's [train], such as epochs=20.
    """
    catalog = catalog or discover()
    given: list[Any] = list(learner) if isinstance(learner, list | tuple) else [learner]
    learners = [item if isinstance(item, str | Mapping | Learner) else _own(item, pretrained) for item in given]
    tables = {"seed": seed, "data": InMemory(), "learner": learners, "method": method, "train": {"test": 0, **train}}
    choices = {"decomposition": decomposition, "aggregator": aggregator, "diversity": diversity or None}
    changes = {"method.members": members} | choices
    recipe = load_recipe(tables, catalog, overrides={key: value for key, value in changes.items() if value is not None})

    parts = {"train": x if y is None else (x, y), "val": validation_data, "test": test_data}
    own = [item for item in recipe.learner if isinstance(item, OwnModule)]
    dataset = own_dataset(
        {name: tuple(part) if isinstance(part, list) else part for name, part in parts.items() if part is not None},
        task,
        as_given=bool(own),
        embeds=any(embeds(item) for item in own),
    )
    if groups is not None:
        dataset.train.groups = number_groups(groups, len(dataset.train))
    recipe = evolve(recipe, learner=tuple(_settled(item, dataset) for item in recipe.learner))
    return train_in_memory(
        recipe, dataset, Place(out=out, resume=resume, device=device), observer or Observer(), catalog
    )


def train_in_memory(recipe: Recipe, dataset: Dataset, place: Place, observer: Observer, catalog: Catalog) -> Ensemble:
    if place.out is not None or place.resume:
        return run_recipe(recipe, recipe.method.name, place, observer, catalog, dataset).ensemble
    job = prepare_job(recipe, dataset, catalog, observer, "the ensemble")
    return carry_out(job, choose_device(place.device), Checkpoints(), catalog)[0].ensemble


def _own(source: Any, pretrained: bool | None) -> OwnModule:
    if not callable(source):
        raise UsageError(
            f"found a {type(source).__name__} as the learner. Allowed: a module, a class, a factory or a name."
        )
    return OwnModule(source=source, weights={None: "auto", True: "backbone", False: "fresh"}[pretrained])


def embeds(learner: OwnModule) -> bool:
    with seeded("probe"):
        return any(
            isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in learner.make((1, 32, 32), 2).modules()
        )


def _settled(learner: Learner, dataset: Dataset) -> Learner:
    """With all that depends on the data or on the module's present weights decided, so that it can be saved."""
    if not isinstance(learner, OwnModule):
        return learner
    info = dataset.info
    with seeded("probe"):
        weights = (
            learner.choose_weights(info.input_shape, info.task.scores) if learner.weights == "auto" else learner.weights
        )
    whole_numbers = dataset.preprocessing.example().dtype == torch.long
    return evolve(learner, weights=weights, whole_numbers=whole_numbers, regression=not info.task.classes)
