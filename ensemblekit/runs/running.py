"""What `ensemblekit run` does."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import torch

from ensemblekit.components.catalog import Catalog
from ensemblekit.components.discovery import discover
from ensemblekit.engine.devices import choose_device
from ensemblekit.engine.observer import Observer
from ensemblekit.errors import UsageError
from ensemblekit.recipe.loading import Overrides, PathName, RecipeLike, load_recipe
from ensemblekit.recipe.options import show_value, to_table
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.checkpoints import FolderCheckpoints
from ensemblekit.runs.folder import RunFolder
from ensemblekit.runs.job import Result, carry_out, prepare_job


def run(
    recipe: RecipeLike,
    *,
    data: PathName | None = None,
    overrides: Overrides = (),
    out: PathName | None = None,
    resume: bool = False,
    device: str | torch.device = "auto",
    observer: Observer | None = None,
    catalog: Catalog | None = None,
) -> Result:
    """Train, evaluate and write a run folder.

    recipe: a file, a registered recipe's name, or the recipe's tables as a dict.
    data: a file or folder that replaces the recipe's data.
    overrides: {"train.epochs": 3}, or ["train.epochs=3"].
    out: the run folder; by default a new one under ./runs.
    resume: go on from what `out` holds, be that nothing, a checkpoint or a finished run.
    """
    catalog = catalog or discover()
    checked = load_recipe(recipe, catalog, data=data, overrides=overrides)
    name = checked.method.name if isinstance(recipe, Mapping) else Path(recipe).stem
    return run_recipe(checked, name, out, resume, device, observer or Observer(), catalog)


def run_recipe(
    recipe: Recipe,
    name: str,
    out: PathName | None,
    resume: bool,
    device: str | torch.device,
    observer: Observer,
    catalog: Catalog,
) -> Result:
    chosen = choose_device(device)
    folder = None if out is None else RunFolder(out)
    if folder is None and resume:
        raise UsageError("--resume needs --out, the folder to continue.")
    if folder is not None and _is_done(folder, recipe, resume):
        observer.note(f"The run in {folder.path} has already finished.")
        return folder.read_result(catalog)

    job = prepare_job(recipe, recipe.data.build(recipe.train), observer, f"the recipe {name}")
    folder = folder or RunFolder.new(name)
    with folder.locked():
        if _is_done(folder, recipe, resume):  # Another process may have got there while the data loaded.
            return folder.read_result(catalog)
        folder.write_recipe(to_table(recipe))
        checkpoints = FolderCheckpoints(folder, recipe.train.checkpoint_seconds, job.splits)
        with checkpoints.stopping_on_signals():
            result, outputs = carry_out(job, chosen, checkpoints, catalog)
            folder.write_result(result, outputs)
    return attrs.evolve(result, folder=folder.path)


def _is_done(folder: RunFolder, recipe: Recipe, resume: bool) -> bool:
    """Raises unless the folder is free, or holds this very run and is to be resumed."""
    if folder.empty:
        return False
    if not folder.recipe.is_file():
        raise UsageError(f"{folder.path} holds other files. Choose a new or empty folder.")
    if not resume:
        raise UsageError(f"{folder.path} already holds a run. Continue it with --resume, or choose another folder.")
    before, now = dict(_leaves(folder.read_recipe())), dict(_leaves(to_table(recipe)))
    # The checkpoint knows the data by its content, so data that has moved is still the same.
    free = {"train.checkpoint_seconds"} | (set() if folder.finished else {"data.path", "data.root"})
    differences = [
        f"{key} was {_show(before, key)}, is {_show(now, key)}"
        for key in sorted((before.keys() | now.keys()) - free)
        if before.get(key) != now.get(key)
    ]
    if differences:
        raise UsageError("\n  ".join([f"{folder.path} was started with another recipe:", *differences]))
    return folder.finished


def _show(leaves: Mapping[str, Any], key: str) -> str:
    return show_value(leaves[key]) if key in leaves else "not set"


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list):
        yield key, value
        return
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(item, f"{key}.{name}" if key else str(name))
