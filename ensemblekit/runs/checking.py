"""What `ensemblekit check` does."""

from ensemblekit.contracts.coding import DataInfo
from ensemblekit.contracts.component import evolve
from ensemblekit.contracts.dataset import Dataset
from ensemblekit.contracts.inputs import named_tensors
from ensemblekit.contracts.rows import TensorRows
from ensemblekit.data.images import Images
from ensemblekit.data.standardised import Standardised
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.outline import outline
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.earlier_runs import with_runs_loaded
from ensemblekit.runs.evaluation.measuring import count_parameters
from ensemblekit.runs.preparing import build_job
from ensemblekit.runs.reading import read_data


def check_recipe(recipe: Recipe, catalog: Catalog, source: str) -> list[str]:
    """Builds the members and tries each phase, with no download. Returns the plan in words."""
    recipe, known = with_runs_loaded(recipe, catalog), recipe.data.describe()
    if known:  # The stand-in's rows are all alike.
        recipe = evolve(recipe, train=evolve(recipe.train, split_copies=True))
    dataset = _stand_in(known, recipe.train.folds or 1) if known else read_data(recipe, None)
    job = build_job(recipe, dataset, catalog, source)
    shapes = named_tensors(job.ensemble.preprocessing(job.ensemble.preprocessing.example())).values()
    inputs = " and ".join("x".join(map(str, tensor.shape[1:])) for tensor in shapes)
    lines = [
        f"data: {recipe.data.name}, {job.plan.coding.task}, inputs {inputs}",
        f"parameters: {count_parameters(job.ensemble):,}",
    ]
    lines += [f"column {column.name}: {column.reading}" for column in job.ensemble.preprocessing.named_columns()]
    return lines + outline(job.plan) + [f"Note: {note}" for note in dataset.notes]


def _stand_in(info: DataInfo, folds: int) -> Dataset:
    shape = info.input_shape
    preprocessing = Images((*shape[1:], shape[0])) if len(shape) == 3 else Standardised(shape)
    targets = info.task.made_up_targets(10 * folds * info.task.scores)
    rows = TensorRows(preprocessing.example()[:1].expand(len(targets), *preprocessing.shape), targets)
    return Dataset(task=info.task, preprocessing=preprocessing, train=rows)
