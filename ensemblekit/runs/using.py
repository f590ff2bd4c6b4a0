"""Loading and evaluating a finished run."""

import torch

from ensemblekit.components.catalog import Catalog
from ensemblekit.components.discovery import discover
from ensemblekit.components.kinds import DataSource
from ensemblekit.data.rows import Rows
from ensemblekit.data.splitting import split
from ensemblekit.engine.devices import choose_device
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.evaluation.figures import Figures, measure
from ensemblekit.recipe.loading import PathName, load_recipe
from ensemblekit.runs.folder import RunFolder
from ensemblekit.task import Task


def load(run_folder: PathName, *, device: str | torch.device = "cpu", catalog: Catalog | None = None) -> Ensemble:
    """The ensemble of a finished run. It needs only the folder's model.safetensors."""
    return RunFolder(run_folder).read_ensemble(catalog or discover()).to(choose_device(device))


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
    recipe = load_recipe(folder.recipe, catalog)
    source: DataSource = recipe.data if data is None else load_recipe(folder.recipe, catalog, data=data).data
    dataset = source.build(recipe.train)
    # The run's own data, given again, must not be scored on the rows that it trained on.
    own = source == recipe.data
    rows = split(dataset, recipe.train).test if own else dataset.test or dataset.train
    if not len(rows):
        raise UsageError("the run has no test rows; pass --data.")
    rows = _with_model_classes(rows, dataset.task, ensemble.coding.task)
    outputs = torch.cat([part for batch in rows.in_order(4096) for part in ensemble.stream(batch)], 1)
    return measure(ensemble, outputs, rows.targets, catalog)


def _with_model_classes(rows: Rows, found: Task, known: Task) -> Rows:
    """Classes are matched by name, or by label where one side has no names of its own."""
    if found.kind != known.kind:
        raise UsageError(f"the model is for {known.kind}, but the data is for {found.kind}.")
    if known.kind == "regression":
        return rows
    numbers = {name: number for number, name in enumerate(known.class_names)}
    names = found.class_names
    if not numbers.keys() >= set(names) and any(task == Task(classes=task.classes) for task in (found, known)):
        numbers = {str(label): number for number, label in enumerate(known.classes)}
        names = tuple(map(str, found.classes))
    if unknown := [names[number] for number in rows.targets.unique().tolist() if names[number] not in numbers]:
        raise UsageError(f"the data has classes that the model does not know: {', '.join(unknown[:10])}.")
    return rows.with_targets(torch.tensor([numbers.get(name, -1) for name in names])[rows.targets])
