"""What `ensemblekit run` does."""

from collections.abc import Mapping
from pathlib import Path

import attrs
import torch

from ensemblekit.components.catalog import Catalog
from ensemblekit.components.discovery import discover
from ensemblekit.data.dataset import Dataset
from ensemblekit.engine.devices import choose_device
from ensemblekit.engine.observer import Observer
from ensemblekit.errors import UsageError
from ensemblekit.recipe.loading import Overrides, PathName, RecipeLike, load_recipe
from ensemblekit.recipe.options import to_table
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.checkpoints import FolderCheckpoints
from ensemblekit.runs.differences import refuse_differences
from ensemblekit.runs.folder import RunFolder
from ensemblekit.runs.job import carry_out, prepare_job
from ensemblekit.runs.result import Result
from ensemblekit.runs.using import write_report


@attrs.frozen(kw_only=True)
class Place:
    """Where a run happens, as opposed to what it computes."""

    out: PathName | None
    resume: bool
    device: str | torch.device
    report: bool = True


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
    return run_recipe(checked, name, Place(out=out, resume=resume, device=device), observer or Observer(), catalog)


def run_recipe(
    recipe: Recipe, name: str, place: Place, observer: Observer, catalog: Catalog, dataset: Dataset | None = None
) -> Result:
    """`dataset` is the recipe's data, if it has been read already."""
    device = choose_device(place.device)
    if place.out is not None:
        _check_folder(RunFolder(place.out), recipe, place.resume)
    elif place.resume:
        raise UsageError("--resume needs --out, the folder to continue.")

    job = prepare_job(recipe, dataset or recipe.data.build(recipe.train), catalog, observer, f"the recipe {name}")
    folder = RunFolder.new(name) if place.out is None else RunFolder(place.out)
    with folder.locked():
        _check_folder(folder, recipe, place.resume)  # Another process may have got there while the data loaded.
        checkpoints = FolderCheckpoints(folder, recipe.train.checkpoint_seconds, job.splits)
        checkpoints.check_data()
        if folder.finished:
            observer.note(f"The run in {folder.path} has already finished.")
            result = folder.read_result(catalog, recipe.learner)
        else:
            folder.write_recipe(to_table(recipe))
            with checkpoints.stopping_on_signals():
                result, outputs = carry_out(job, device, checkpoints, catalog)
                folder.write_result(result, outputs, job.splits.train.digest)
        if place.report and not folder.report.exists():
            write_report(folder, result, catalog)
    return attrs.evolve(result, folder=folder.path)


def _check_folder(folder: RunFolder, recipe: Recipe, resume: bool) -> None:
    """Raises unless the folder is free, or holds this very run and is to be resumed."""
    if folder.empty:
        return
    if not folder.recipe.is_file():
        raise UsageError(f"{folder.path} holds other files. Choose a new or empty folder.")
    if not resume:
        raise UsageError(f"{folder.path} already holds a run. Continue it with --resume, or choose another folder.")
    # The checkpoint knows the data by its content, so data that has moved is still the same.
    free = {"train.checkpoint_seconds", "data.path", "data.root"}
    refuse_differences(folder, "another recipe", folder.read_recipe(), to_table(recipe), free)
