"""Several labels, several values and a predicted variance."""

import ast
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import ensemblekit
from ensemblekit import RegressionWithVariance, UsageError, encode_labels
from ensemblekit.contracts.tasks.labels import TASKS
from helpers import network, quick_fit, vectors

X, _ = vectors(1500)
X_NEW, _ = vectors(1000, seed=1)
MLP = {"name": "mlp", "hidden": [32]}


@pytest.mark.parametrize("learner", [MLP, network(), lambda: nn.Sequential(network(), nn.Sigmoid())])
def test_several_labels_keep_their_names(learner):
    labels = pd.DataFrame(X[:, :3] > 0, columns=["red", "big", "old"])
    held = pd.DataFrame(X_NEW[:, [2, 1, 0]] > 0, columns=["old", "big", "red"])
    ensemble = quick_fit(learner, X, labels, test_data=(X_NEW, held), epochs=3)
    assert ensemble.classes == ["red", "big", "old"]
    assert (ensemble.predict(X_NEW) == (X_NEW[:, :3] > 0)).mean() == pytest.approx(
        ensemble.metrics["test"]["label_accuracy"]
    )
    assert ensemble.metrics["test"]["macro_f1"] > 0.97
    assert "accuracy" not in ensemble.metrics["test"]


def test_one_hot_rows_are_classes():
    labels = X[:, :3].argmax(1)
    assert (quick_fit(MLP, X, np.eye(3)[labels], epochs=3).predict(X) == labels).mean() > 0.95


@pytest.mark.parametrize("aggregator", [None, "stacking"])
def test_several_values_of_different_scales(aggregator):
    scales = np.array([1e-3, 1e4])
    ensemble = quick_fit(MLP, X, X[:, :2] * scales, test_data=(X_NEW, X_NEW[:, :2] * scales), aggregator=aggregator)
    errors = np.square(ensemble.predict(X_NEW) - X_NEW[:, :2] * scales).mean(0) ** 0.5
    np.testing.assert_allclose(ensemble.metrics["test"]["per_value_rmse"], errors, rtol=1e-4)
    assert (errors < 0.05 * scales).all()
    assert ensemble.uncertainty(X_NEW)["spread"].shape == (1000, 2)


def test_values_around_a_large_offset_keep_their_precision(cli):
    values = 1.7e12 + X[:, 0].astype(float)
    ensemble = quick_fit(MLP, X, values, out="run")
    assert np.abs(ensemble.predict(X) - values).mean() < 0.05
    joined = ensemblekit.combine([ensemble, "run"], X_NEW, 1.7e12 + X_NEW[:, 0].astype(float))
    np.testing.assert_allclose(joined.predict(X), ensemble.predict(X), atol=1e-3, rtol=0)
    np.save("rows.npy", X[:5])
    printed = [float(line.split(",")[1]) for line in cli("predict", "run", "rows.npy").stdout.splitlines()[1:]]
    np.testing.assert_allclose(printed, ensemble.predict(X[:5]), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "options", [{}, {"method": "kfold", "aggregator": "greedy"}, {"aggregator": "stacking"}], ids=str
)
def test_a_predicted_variance_follows_the_noise(options):
    def noisy(rows, seed):
        deviations = np.where(rows[:, 1] > 0, 30.0, 3.0)
        return 500 + 20 * rows[:, 0] + deviations * np.random.default_rng(seed).normal(size=len(rows)), deviations

    values_new, deviations = noisy(X_NEW, 3)
    options = options | {"optimizer": {"lr": 0.01}, "epochs": 15, "test_data": (X_NEW, values_new)}
    ensemble = quick_fit(MLP, X, noisy(X, 2)[0], task="variance", **options)
    predicted = ensemble.uncertainty(X_NEW)["deviation"]
    clear = np.abs(X_NEW[:, 1]) > 0.5
    assert 2 / 3 < np.median(predicted[clear] / deviations[clear]) < 3 / 2
    assert np.median(predicted[clear & (deviations > 10)]) > 5 * np.median(predicted[clear & (deviations < 10)])
    assert 0.86 < ensemble.metrics["test"]["coverage"] < 0.96
    assert (
        ensemble.metrics["test"]["nll"] <= np.mean([own["nll"] for own in ensemble.metrics["test"]["members"]]) + 0.05
    )


def test_a_mixture_of_normals_has_its_members_mean_and_variance():
    task, outputs = RegressionWithVariance(), torch.tensor([[[0.0, math.log(1)]], [[4.0, math.log(3)]]])
    torch.testing.assert_close(task.mean(outputs), torch.tensor([[2.0, math.log(2 + 4)]]))


@pytest.mark.parametrize("rows", [100, 100_000])
@pytest.mark.parametrize("amounts", [lambda r, n: r.integers(18, 90, n), lambda r, n: r.geometric(0.15, n) - 1.0])
def test_whole_number_amounts_never_become_classes_unasked(amounts, rows):
    values = np.append(amounts(np.random.default_rng(0), rows), np.arange(30, 45))
    with pytest.raises(UsageError, match='"regression"'):
        encode_labels({"y": values})
    assert encode_labels({"y": values}, "regression").targets[0].dtype == torch.float64


@pytest.mark.parametrize("labels", [np.arange(1000) % 5 + 1, np.arange(1000) % 100])
def test_numbers_that_may_be_classes_are_said_to_be_taken_so(labels):
    assert "regression" in encode_labels({"y": labels}).notes[0]
    assert not encode_labels({"y": labels}, "classification").notes


@pytest.mark.parametrize(
    "labels", [["1.1", "1.10"], [10**16 + 1, 10**16 + 2], np.array([2**63 + 1, 2**63 + 2], np.uint64)]
)
def test_labels_that_differ_stay_different(labels):
    given = np.where(X[:, 0] > 0, *np.array(labels))
    assert (quick_fit(MLP, X, given, epochs=2).predict(X) == given).mean() > 0.95


def test_only_the_tasks_ask_which_kind_they_are():
    """Components declare the kinds that they serve, and nothing compares a task with a kind's name or class."""
    root = Path(ensemblekit.__file__).parents[1]
    names = {*TASKS, *(cls.outputs for cls in TASKS.values()), *(cls.__name__ for cls in TASKS.values())}
    asking = []
    for path in [*root.glob("ensemblekit/**/*.py"), *root.glob("plugins/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())) if "tasks" not in path.parts else ():
            tests = isinstance(node, ast.Compare) and re.search(r"(task|coding)\.kind", ast.unparse(node.left))
            if tests or (isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"):
                asking += [
                    f"{path.name}:{node.lineno}"
                    for word in re.findall(r"\w+", ast.unparse(node))
                    if word in names and (tests or word[0].isupper())
                ]
    assert asking == []
