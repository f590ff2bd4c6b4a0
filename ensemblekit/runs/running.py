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
from ensemblekit.engine.state import Checkpoints, Job, State, prefixed
from ensemblekit.engine.world import joined_world
from ensemblekit.errors import UsageError
from ensemblekit.files import read_tensors
from ensemblekit.plan.outline import outline
from ensemblekit.recipe.loading import Overrides, PathName, RecipeLike, load_recipe
from ensemblekit.recipe.options import to_table
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.checkpoints import FolderCheckpoints, fingerprint, stopping_on_signals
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
    if place.resume and place.out is None:
        raise UsageError("--resume needs --out, the folder to continue.")
    with joined_world(choose_device(place.device)) as world:
        if place.out is not None and world.rank == 0:
            _check_folder(RunFolder(place.out), recipe, place.resume)
        dataset = dataset or recipe.data.build(recipe.train)
        job = prepare_job(recipe, dataset, catalog, observer if world.rank == 0 else Observer(), f"the recipe {name}")
        job = attrs.evolve(job, world=world)
        _check_ranks(job)
        if world.rank > 0:
            checkpoints = Checkpoints()
            with stopping_on_signals(checkpoints, Path(place.out or "")):
                return carry_out(job, world.device, checkpoints, catalog)[0]
        folder = RunFolder.new(name) if place.out is None else RunFolder(place.out)
        with folder.locked():
            _check_folder(folder, recipe, place.resume)  # Another process may have got there while the data loaded.
            result = _run_in(folder, recipe, job, catalog)
            if place.report and not folder.report.exists():
                write_report(folder, result, catalog)
    return attrs.evolve(result, folder=folder.path)


def _run_in(folder: RunFolder, recipe: Recipe, job: Job, catalog: Catalog) -> Result:
    checkpoints = FolderCheckpoints(folder, recipe.train.checkpoint_seconds, job.splits)
    checkpoints.check_data()
    if folder.finished:
        job.observer.note(f"The run in {folder.path} has already finished.")
        if job.world.size > 1:  # The other ranks are waiting to learn where the run stands.
            finished = State(stage=len(job.plan.stages))
            job.world.from_rank(0, attrs.asdict(finished), prefixed("model", read_tensors(folder.model)[0]))
        return folder.read_result(catalog, recipe.learner)
    folder.write_recipe(to_table(recipe))
    with stopping_on_signals(checkpoints, folder.path):
        result, outputs = carry_out(job, job.world.device, checkpoints, catalog)
        folder.write_result(result, outputs, job.splits.train.digest)
    return result


def _check_ranks(job: Job) -> None:
    job.world.share(len(job.plan.members))
    if job.world.size > 1:
        own = [job.seed, outline(job.plan), to_table(job.plan.train), fingerprint(job.splits)]
        first, *others = (facts for facts, _ in job.world.collect(own, {}))
        if any(facts != first for facts in others):
            raise UsageError("the ranks were not all given the same recipe and data.")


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
