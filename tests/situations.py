"""One recipe for each contract, with its data, for the tests that hold all of them to the same promises."""

import numpy as np

import example_plugin
from ensemblekit import discover
from helpers import vectors

CATALOG = discover()
CATALOG.register(*example_plugin.COMPONENTS)

X, Y = vectors(260)
NOISE = np.random.default_rng(1).normal(size=260)
MLP = {"name": "mlp", "hidden": [8], "dropout": 0.1}
TRAIN = {"epochs": 3, "batch_size": 64, "optimizer": {"name": "sgd", "lr": 0.05, "momentum": 0.9}, "test": 0.1}
HOLDOUT = TRAIN | {"validation": 0.5}
PAIR, FOLDS = {"name": "deep", "members": 2}, {"name": "kfold", "folds": 3}
CLASSES = {"x_train": X, "y_train": Y}


def situation(method, arrays=CLASSES, learner=MLP, train=HOLDOUT, task=None, **more):
    data = {"name": "arrays"} | ({"task": task} if task else {})
    return {"data": data, "learner": learner, "method": method, "train": train, **more}, arrays


SITUATIONS = {
    "shared weights": situation({"name": "batch_ensemble", "members": 3}, diversity=["negative_correlation"]),
    "shared weights on folds": situation(
        FOLDS, learner={"name": "rank_one", "learner": MLP, "members": 2}, train=TRAIN
    ),
    "a trunk": situation(PAIR, learner="on_trunk", aggregator="conv1x1"),
    "two trunks and none": situation("custom", learner=["on_trunk", {"name": "on_trunk", "width": 9}, MLP]),
    "no gradients": situation(FOLDS, learner=["nearest", MLP], train=TRAIN | {"metric": "auc"}, aggregator="greedy"),
    "out of bag": situation({"name": "bagging", "members": 3}, train=TRAIN | {"validation": 0}, aggregator="stacking"),
    "several inputs": situation(PAIR, {"x_train.a": X[:, :2], "x_train.b": X[:, 2:], "y_train": Y}),
    "weights": situation(
        "fusion", CLASSES | {"weights": NOISE**2}, train=HOLDOUT | {"class_weights": "balanced", "metric": "macro_f1"}
    ),
    "several labels": situation(
        FOLDS, {"x_train": X, "y_train": X[:, :3] > 0}, train=TRAIN | {"metric": "macro_f1"}, aggregator="stacking"
    ),
    "several values": situation(
        PAIR, {"x_train": X, "y_train": X[:, :2].astype(float) + np.array([1e9, 0])}, aggregator="greedy"
    ),
    "a variance": situation(
        PAIR, {"x_train": X, "y_train": X[:, 0] + NOISE}, task="variance", train=HOLDOUT | {"clip": 1}
    ),
    "kept tensors": situation(PAIR, train=HOLDOUT | {"controllers": ["ema", "epoch_mean"], "keep": "best"}),
    "a plateau": situation(
        PAIR,
        {"x_train": X, "y_train": NOISE},
        train=HOLDOUT | {"schedule": {"name": "plateau", "patience": 1}, "patience": 2},
    ),
}


def saved(name, folder):
    """The recipe with its data in a file."""
    recipe, arrays = SITUATIONS[name]
    np.savez(path := folder / f"{name}.npz", **arrays)
    return recipe | {"data": recipe["data"] | {"path": str(path)}}


def inputs_of(name):
    arrays = SITUATIONS[name][1]
    return arrays["x_train"] if "x_train" in arrays else {key: arrays[f"x_train.{key}"] for key in "ab"}


def answers(ensemble, inputs):
    return ensemble.predict_proba(inputs) if ensemble.classes else ensemble.predict(inputs)
