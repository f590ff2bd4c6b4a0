"""Training with no recipe file."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from ensemblekit.api.arguments import Named, data_keys, train_keys
from ensemblekit.contracts.component import Component, evolve
from ensemblekit.contracts.data_source import Given
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.learner import Learner
from ensemblekit.contracts.observer import Observer
from ensemblekit.contracts.tasks.base import TaskKind
from ensemblekit.data.raw_inputs import is_path
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.model.own_modules.learner import OwnModule
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.discovery import discover
from ensemblekit.recipe.loading import PathName, RecipeLike, load_recipe
from ensemblekit.recipe.options import option_types
from ensemblekit.recipe.references import EarlierRun, InMemory
from ensemblekit.runs.folder import RunFolder
from ensemblekit.runs.running import RunOptions, run_recipe

_MEMBERS = 5


def fit(
    learner: Any,
    x: Any,
    y: Any = None,
    *,
    members: int | None = None,
    method: Named | None = None,
    decomposition: Named | None = None,
    aggregator: Named | None = None,
    diversity: Sequence[Named] = (),
    task: TaskKind | None = None,
    pretrained: bool | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    validation_data: Any = None,
    validation_weight: Any = None,
    test_data: Any = None,
    seed: int | None = None,
    out: PathName | None = None,
    resume: bool = False,
    device: str | torch.device = "auto",
    observer: Observer | None = None,
    catalog: Catalog | None = None,
    **train: Any,
) -> Ensemble:
    """Train an ensemble, and return it with its figures in `metrics`. Nothing is written unless `out` is given.

    learner: a module, a class or a factory; a registered learner's name or table; or a list of these. Or else a
        recipe; or a trained ensemble or its folder, to train further.
    x, y: arrays, with a tuple or a dict of them for several inputs; a data frame; image files; or as x alone a
        Dataset, a DataLoader, a file or a folder. For a table, y may name its column. Your modules get x as it is.
    method: by default the recipe's, or else independent members: five, unless a list or a decomposition decides that.
    task: "classification", "multilabel", "regression" or "variance"; by default what y suggests.
    pretrained: whether a module's weights are to be kept under new last layers, or all drawn anew.
    sample_weight, validation_weight: how much each row of x, and of validation_data, counts.
    groups: a label for each row; rows with one label stay on one side of every split.
    validation_data, test_data: (x, y), a Dataset or a DataLoader. No test rows are held out unless `test` is given.
    train: any option of a recipe's [train] or [speed], such as epochs=20 or class_weights="balanced". If the
        method has `folds`, that means the method's, unless a test `fold` is named too.
    """
    catalog = catalog or discover()
    given = Given(x=x, y=y, weights=sample_weight, groups=groups, validation=validation_data, test=test_data, task=task)
    given, changes = data_keys(evolve(given, validation_weights=validation_weight))
    recipe: RecipeLike
    if _is_recipe(learner, catalog):
        recipe, as_given = learner, False
    else:
        listed = list(learner) if isinstance(learner, list | tuple) else [learner]
        learners = [_learner(item, place, pretrained, catalog) for place, item in enumerate(listed)]
        recipe = {"data": InMemory(), "learner": learners, "method": "custom"}
        as_given = any(isinstance(item, OwnModule | EarlierRun) for item in learners)
        counted = method or decomposition or isinstance(learner, list | tuple) or isinstance(learners[0], EarlierRun)
        if members is None and not counted:
            members = _MEMBERS
        if isinstance(learners[0], EarlierRun) and learners[0].loaded and not task:
            given = evolve(given, task=learners[0].loaded.coding.task.kind)

    choices = {
        "method": method if not isinstance(method, Component) or members is None else evolve(method, members=members),
        "method.members": None if isinstance(method, Component) else members,
        "decomposition": decomposition,
        "aggregator": aggregator,
        "diversity": diversity or None,
        "seed": seed,
    }
    changes |= {key: value for key, value in choices.items() if value is not None} | train_keys({"test": 0, **train})
    names_source = not as_given or "data.target" in changes or (is_path(x) and given.y is None)
    checked = load_recipe(recipe, catalog, data=given if names_source else None, overrides=changes)
    if "folds" in train and "fold" not in train and "folds" in option_types(type(checked.method)):
        checked = evolve(checked, method=evolve(checked.method, folds=checked.train.folds))
        checked = evolve(checked, train=evolve(checked.train, folds=None))
    options = RunOptions(out=out, resume=resume, device=device, needs_folder=False)
    name = Path(recipe).stem if isinstance(recipe, str | PathLike) else checked.method.name
    return run_recipe(checked, name, options, observer or Observer(), catalog, given).ensemble


def _is_recipe(learner: Any, catalog: Catalog) -> bool:
    if isinstance(learner, Mapping):
        return "name" not in learner and "learner" in learner
    if not is_path(learner) or learner in catalog.of(Learner):
        return False
    return learner in catalog.recipes or Path(learner).suffix == ".toml"


def _learner(given: Any, place: int, pretrained: bool | None, catalog: Catalog) -> Any:
    if isinstance(given, Ensemble):
        return EarlierRun(loaded=given)
    if is_path(given) and given not in catalog.of(Learner) and (folder := RunFolder(given)).model.is_file():
        return EarlierRun(path=folder.path, loaded=folder.read_ensemble(catalog))
    if isinstance(given, str | Mapping | Learner):
        return given
    if not callable(given):
        raise UsageError(
            f"found a {type(given).__name__} as the learner. Allowed: a module, a class, a factory, a name, a recipe "
            "or a finished run."
        )
    if pretrained is None:
        return OwnModule(source=given, place=place)
    return OwnModule(source=given, place=place, weights="backbone" if pretrained else "fresh")
