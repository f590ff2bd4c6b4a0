"""A run's data, from its recipe or from a program. Every entrance reads through here."""

import copy
from functools import partial

from ensemblekit.contracts.component import evolve
from ensemblekit.contracts.data_source import Given
from ensemblekit.contracts.dataset import Dataset
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.data.images import Images
from ensemblekit.data.in_memory import dataset_as_given, dataset_for_learners, with_weights_and_groups
from ensemblekit.data.raw_inputs import is_path
from ensemblekit.model.own_modules.learner import OwnModule
from ensemblekit.model.own_modules.making import wants_whole_numbers
from ensemblekit.recipe.options import components_in
from ensemblekit.recipe.references import Combine, InMemory
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.earlier_runs import known_preprocessing


def read_data(recipe: Recipe, given: Given | None) -> Dataset:
    """The recipe's earlier runs must be loaded."""
    if given is None:
        return recipe.data.build(recipe.train)
    combines = isinstance(recipe.method, Combine)
    own, workers = components_in(recipe.learner, OwnModule), recipe.speed.workers
    if not isinstance(recipe.data, InMemory):
        if is_path(given.x) and (given.validation is not None or given.test is not None):
            raise UsageError("with a file as x, its own parts or data.test hold the validation and test rows.")
        dataset = recipe.data.build(recipe.train) if is_path(given.x) else recipe.data.build_from(given, recipe.train)
    elif (known := known_preprocessing(recipe)) is not None:
        dataset = dataset_as_given(given, known, workers, trains=not combines)
    elif own:
        dataset = dataset_as_given(given, partial(wants_whole_numbers, [learner.source for learner in own]), workers)
    else:
        dataset = dataset_for_learners(given, recipe.train, workers)
    dataset = with_weights_and_groups(dataset, given)
    # Nothing but the aggregator trains, so a program's rows are all held out.
    return evolve(dataset, validation=dataset.train) if combines and dataset.validation is None else dataset


def preprocessing_for_learners(dataset: Dataset, recipe: Recipe) -> Preprocessing:
    """A new one for the ensemble, with images in the form that its learners take."""
    train, stored = recipe.train, dataset.preprocessing
    if isinstance(stored, Images):
        return Images(stored.shape, train.image_size, pixels=any(learner.tuning for learner in recipe.learner))
    if train.augment.versions > 1 or train.image_size:
        raise UsageError("train.augment and train.image_size are for images (N, H, W, C), and these rows are not.")
    return copy.deepcopy(stored)
