"""What `ensemblekit check` does."""

import torch

from ensemblekit.components.catalog import Catalog
from ensemblekit.data.dataset import Dataset
from ensemblekit.data.images import Images
from ensemblekit.data.preprocessing import Standardised
from ensemblekit.data.rows import TensorRows
from ensemblekit.engine.observer import Observer
from ensemblekit.evaluation.figures import count_parameters
from ensemblekit.plan.outline import outline
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.job import build_job
from ensemblekit.task import DataInfo


def check_recipe(recipe: Recipe, catalog: Catalog, source: str) -> list[str]:
    """Builds the members and tries each phase, with no download. Returns the plan in words."""
    known = recipe.data.describe()
    dataset = _stand_in(known, recipe.train.folds or 1) if known else recipe.data.build(recipe.train)
    job = build_job(recipe, dataset, catalog, Observer(), source)
    task = f"{dataset.task.scores} classes" if dataset.task.classes else "regression"
    shape = "x".join(map(str, job.ensemble.preprocessing.input_shape))
    lines = [f"data: {recipe.data.name}, {task}, inputs {shape}", f"parameters: {count_parameters(job.ensemble):,}"]
    return lines + outline(job.plan) + [f"Note: {note}" for note in dataset.notes]


def _stand_in(info: DataInfo, folds: int) -> Dataset:
    shape = info.input_shape
    preprocessing = Images((*shape[1:], shape[0])) if len(shape) == 3 else Standardised(shape)
    targets = torch.arange(10 * folds * info.task.scores) % info.task.scores
    inputs = preprocessing.example()[:1].expand(len(targets), *preprocessing.shape)
    rows = TensorRows(inputs, targets if info.task.classes else targets.float())
    return Dataset(task=info.task, preprocessing=preprocessing, train=rows)
