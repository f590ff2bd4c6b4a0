"""From a recipe and its data to a trained ensemble and its figures. Nothing here touches a file."""

import copy
from pathlib import Path
from typing import Any

import attrs
import torch
from torch import Tensor

from ensemblekit.components.catalog import Catalog
from ensemblekit.data.dataset import Dataset
from ensemblekit.data.splitting import split
from ensemblekit.engine.observer import Observer
from ensemblekit.engine.rehearsal import rehearse
from ensemblekit.engine.state import Checkpoints, Job
from ensemblekit.engine.training import train
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import RunError
from ensemblekit.evaluation.figures import count_parameters, measure
from ensemblekit.evaluation.remarks import remarks
from ensemblekit.files import FORMAT_VERSION
from ensemblekit.plan.making import make_plan
from ensemblekit.recipe.schema import Recipe


@attrs.frozen(kw_only=True)
class Result:
    """A finished run. `metrics` and `history` are what its folder's files hold, and the ensemble is on the CPU."""

    ensemble: Ensemble = attrs.field(repr=False)
    metrics: dict[str, Any] = attrs.field(repr=False)
    history: list[dict[str, Any]] = attrs.field(repr=False)
    folder: Path | None = None


def prepare_job(recipe: Recipe, dataset: Dataset, observer: Observer, source: str) -> Job:
    """Everything that can be refused is refused here."""
    plan = make_plan(recipe, dataset.info, source)
    splits = split(dataset, recipe.train)
    ensemble = Ensemble(copy.deepcopy(dataset.preprocessing), plan.members, plan.aggregator, plan.coding, recipe.seed)
    rehearse(ensemble, plan, source)
    return Job(ensemble=ensemble, plan=plan, splits=splits, seed=recipe.seed, observer=observer)


def carry_out(
    job: Job, device: torch.device, checkpoints: Checkpoints, catalog: Catalog
) -> tuple[Result, dict[str, Tensor]]:
    """Also gives the split's row numbers and the members' outputs on the test rows."""
    ensemble, splits = job.ensemble, job.splits
    state = train(job, device, checkpoints)
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "parameters": count_parameters(ensemble),
        "train_seconds": state.seconds,
        "device": str(device),
        "aggregator": job.plan.aggregator.name,
        "classes": ensemble.class_names,
        "train_rows": len(splits.train),
        "notes": state.notes,
    }
    record = {"train_rows": splits.train.index}
    for name, rows in (("validation", splits.validation), ("test", splits.test)):
        record[f"{name}_rows"] = rows.index
        if not len(rows):
            continue
        outputs = ensemble.outputs_on(rows)
        if not (finite := outputs.isfinite().flatten(1).all(1)).all():
            raise RunError(f"member {int(finite.int().argmin())} gives outputs that are not finite on the {name} rows.")
        metrics[name] = measure(ensemble, outputs, rows.targets, catalog)
        if name == "test":
            record |= {"test_outputs": outputs, "test_targets": rows.targets}
            state.notes += remarks(metrics[name], ensemble.coding, rows.targets)
    return Result(ensemble=ensemble.cpu(), metrics=metrics, history=state.history), record
