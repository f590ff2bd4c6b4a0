"""Small data and recipes that train in moments."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

import ensemblekit
from ensemblekit import Observer, discover, evolve
from ensemblekit.data.arrays import dataset_from_arrays
from ensemblekit.engine.batches import Batches
from ensemblekit.engine.held_out import HeldOut
from ensemblekit.engine.sampling import Sampler
from ensemblekit.engine.state import Checkpoints
from ensemblekit.engine.training import train
from ensemblekit.recipe.loading import load_recipe
from ensemblekit.runs.preparing import prepare_job

CATALOG = discover()
EXAMPLE_PLUGIN = Path(__file__).with_name("example_plugin.py")
CPU = torch.device("cpu")


class Ways(Observer):
    """Keeps how each stage was run."""

    def __init__(self):
        self.seen = []

    def stage_started(self, name, how):
        self.seen.append(how)


def pictures(rows=240, classes=3, shape=(8, 8), seed=0):
    """Noisy copies of one pattern for each class."""
    patterns = np.random.default_rng(0).uniform(40, 215, (classes, *shape))
    labels = np.arange(rows) % classes
    noise = np.random.default_rng(seed + 1).normal(0, 60, (rows, *shape))
    return (patterns[labels] + noise).clip(0, 255).astype(np.uint8), labels


def picture_arrays(rows=240, **options):
    (x_train, y_train), (x_test, y_test) = pictures(rows, **options), pictures(90, seed=1, **options)
    return {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}


def tables(method="custom", learner=None, train=None, **more):
    return {
        "data": "fashion_mnist_mini",
        "learner": learner or {"name": "mlp", "hidden": [8]},
        "method": method,
        "train": {"epochs": 2, "batch_size": 40, "optimizer": {"name": "adam", "lr": 0.02}, **(train or {})},
        **more,
    }


def make_job(recipe, arrays=None, catalog=CATALOG, observer=None):
    dataset = dataset_from_arrays(arrays or picture_arrays())
    job = prepare_job(load_recipe(recipe, catalog), dataset, catalog, "the recipe")
    return evolve(job, observer=observer or Observer())


def train_job(job):
    return train(job, HeldOut(job), Checkpoints())


def batches_of_stage(job, number):
    return Batches(job, Sampler(job), job.plan.stages[number], number)


def trained(recipe, arrays=None, catalog=CATALOG):
    """The job, with its ensemble trained, and the engine's last state."""
    job = make_job(recipe, arrays, catalog)
    return job, train_job(job)


def vectors(rows=600, seed=0):
    """Six numbers, and which of the first three is largest."""
    x = np.random.default_rng(seed).normal(size=(rows, 6)).astype(np.float32)
    return x, x[:, :3].argmax(1)


def network(outputs=3):
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, outputs))


def quick_fit(*arguments, **options):
    settings = {"epochs": 6, "batch_size": 32, "optimizer": {"lr": 0.03}, "catalog": CATALOG, "device": "cpu"}
    return ensemblekit.fit(*arguments, **settings | options)


def weights(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def custom(*phases, members=2, **stage):
    return {"name": "custom", "members": members, "stages": [{"phases": list(phases), **stage}]}
