"""A recipe's data, in the form that its learners take."""

from ensemblekit.components.base import evolve
from ensemblekit.data.dataset import Dataset
from ensemblekit.data.images import Images
from ensemblekit.errors import UsageError
from ensemblekit.recipe.schema import Augment, Recipe


def fit_to_learners(dataset: Dataset, recipe: Recipe) -> Dataset:
    train, stored = recipe.train, dataset.preprocessing
    if isinstance(stored, Images):
        pixels = any(learner.tuning for learner in recipe.learner)
        return evolve(dataset, preprocessing=Images(stored.shape, train.image_size, pixels))
    if train.augment != Augment() or train.image_size:
        raise UsageError("train.augment and train.image_size are for images (N, H, W, C), and these rows are not.")
    return dataset
