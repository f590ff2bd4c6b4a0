"""Loading and evaluating a finished run."""

from pathlib import Path

import torch

from ensemblekit.components.catalog import Catalog
from ensemblekit.components.discovery import discover
from ensemblekit.data.labels import with_classes_of
from ensemblekit.engine.devices import choose_device
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.evaluation.figures import Figures, measure
from ensemblekit.files import read_tensors, write_text
from ensemblekit.learners.own_modules import Modules, own_learners
from ensemblekit.recipe.loading import PathName, load_recipe
from ensemblekit.reporting.view import RunView
from ensemblekit.runs.folder import RunFolder
from ensemblekit.runs.result import Result


def load(
    run_folder: PathName,
    *,
    learner: Modules | None = None,
    device: str | torch.device = "cpu",
    catalog: Catalog | None = None,
) -> Ensemble:
    """The ensemble of a finished run. It needs only the folder's model.safetensors.

    learner: for an ensemble of your own modules, what `fit` or `combine` was given.
    """
    ensemble = RunFolder(run_folder).read_ensemble(catalog or discover(), own_learners(learner))
    return ensemble.to(choose_device(device))


def evaluate(
    run_folder: PathName,
    *,
    data: PathName | None = None,
    device: str | torch.device = "auto",
    catalog: Catalog | None = None,
) -> Figures:
    """The figures on the run's own test rows; or on the test part of `data`, or all of it if it has none."""
    catalog = catalog or discover()
    ensemble = load(run_folder, device=device, catalog=catalog)
    folder = RunFolder(run_folder)
    recipe = load_recipe(folder.recipe, catalog, data=data)
    dataset = recipe.data.build(recipe.train)
    # The run's own data, given again, must not be scored on the rows that it trained on.
    known = dataset.train.digest == folder.data_digest()
    own = known and (dataset.test is None or recipe.train.folds)
    if data is None and not known:
        raise UsageError("the run's data has changed since it trained, so its test rows are lost; pass --data.")
    rows = dataset.train.subset(folder.row_numbers("test")) if own else dataset.test or dataset.train
    if not len(rows):
        raise UsageError("the run has no test rows; pass --data.")
    rows = with_classes_of(ensemble.coding.task, rows, dataset.task)
    return measure(
        ensemble, torch.cat([part for raw in rows.raw() for part in ensemble.stream(raw)], 1), rows.targets, catalog
    )


def report(run_folder: PathName, *, learner: Modules | None = None, catalog: Catalog | None = None) -> Path:
    """Write the run's report.html again. It needs no data."""
    folder, catalog = RunFolder(run_folder), catalog or discover()
    write_report(folder, folder.read_result(catalog, own_learners(learner)), catalog)
    return folder.report


def write_report(folder: RunFolder, result: Result, catalog: Catalog) -> None:
    from ensemblekit.reporting.page import render

    write_text(folder.report, render(view_of(folder, result), folder.path.resolve().name, catalog))


def view_of(folder: RunFolder, result: Result) -> RunView:
    tensors, _ = read_tensors(folder.outputs)
    return RunView(
        recipe=folder.read_recipe(),
        ensemble=result.ensemble,
        metrics=result.metrics,
        history=result.history,
        outputs=tensors.get("test_outputs", torch.empty(0)),
        targets=tensors.get("test_targets", torch.empty(0)),
        sample_places=tensors.get("sample_places", torch.empty(0)),
        sample_inputs=tensors.get("sample_inputs", torch.empty(0)),
    )
