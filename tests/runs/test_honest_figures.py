"""Rows are known by their content, and a run by its code."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import ensemblekit
from ensemblekit import Diversity, Observer, Train, UsageError, component, dataset_from_arrays, discover, number_groups
from ensemblekit.data.splitting import split
from helpers import custom, pictures, quick_fit, tables, weights

MEMORISING = {"learner": {"name": "mlp", "hidden": [64]}, "train": {"epochs": 25, "batch_size": 64}}
X = np.random.default_rng(0).normal(size=(400, 30)).astype(np.float32)
NOISE = np.random.default_rng(1).integers(2, size=400)


@pytest.fixture(scope="module")
def memorised(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memorised")
    ensemble = quick_fit(MEMORISING["learner"], X, NOISE, test=0.2, out=folder, **MEMORISING["train"])
    assert (ensemble.predict(X) == NOISE).mean() > 0.8
    return folder, ensemble


def test_evaluate_leaves_out_rows_that_trained_in_a_file_that_was_sorted_anew_and_has_grown(memorised, cli):
    order = np.argsort(X[:, 0])
    np.savez("again.npz", x_train=np.vstack([X[order], np.ones((1, 30))]), y_train=np.append(NOISE[order], 0))
    figures = json.loads(cli("evaluate", memorised[0], "--data", "again.npz", "--json").stdout)
    assert (figures["rows_left_out"], figures["rows"]) == (288, 113)
    assert figures["accuracy"] < 0.62
    assert "288 rows are left out" in cli("evaluate", memorised[0], "--data", "again.npz").stdout


def test_combine_leaves_them_out_and_its_model_still_knows_them(memorised, tmp_path):
    other = quick_fit(lambda: nn.Linear(30, 2), X[:20], NOISE[:20], validation=0)
    for first in memorised:
        joined = ensemblekit.combine([first, other], X[::-1], NOISE[::-1], out=tmp_path / type(first).__name__)
        assert 92 <= joined.metrics["validation"]["rows"] < 112
        assert joined.metrics["validation"]["accuracy"] < 0.62
        assert "since a member was trained on them" in joined.metrics["notes"][0]
    figures = ensemblekit.evaluate(tmp_path / "Ensemble", data=(X, NOISE), learner=lambda: nn.Linear(30, 2))
    assert figures["rows"] == joined.metrics["validation"]["rows"]


@pytest.mark.parametrize(
    "options", [{"test": 0.3}, {"folds": 3}, {"method": "kfold"}, {"method": "bagging", "validation": 0}], ids=str
)
@pytest.mark.parametrize("groups", [None, np.arange(900) // 2], ids=["no groups", "groups"])
def test_copies_of_a_row_stay_on_one_side(options, groups):
    rows, labels = np.tile(X[:300], (3, 1)), np.tile(NOISE[:300], 3)
    metrics = quick_fit(MEMORISING["learner"], rows, labels, groups=groups, epochs=8, **options).metrics
    assert metrics.get("test", metrics["validation"])["accuracy"] < 0.65


def test_rows_of_few_possible_values_are_not_copies(tmp_path):
    rows = np.random.default_rng(0).integers(2, size=(2, 500, 3))
    ensemble = quick_fit("mlp", rows[0], rows[0, :, 0], test=0.2, out=tmp_path)
    assert (ensemble.metrics["test"]["rows"], ensemble.metrics["test"]["accuracy"]) == (100, 1)
    assert ensemblekit.evaluate(tmp_path, data=(rows[1], rows[1, :, 0]))["rows"] == 500


@pytest.mark.parametrize("blank", ["", " ", None, np.nan])
def test_a_blank_group_is_no_group(blank):
    groups = number_groups(np.array(["a", blank, "a", blank, "b"], object), 5).tolist()
    assert (groups[0] == groups[2], len(set(groups))) == (True, 4)


def test_with_times_the_latest_rows_are_held_out():
    dataset = dataset_from_arrays({"x_train": X, "y_train": NOISE})
    dataset.train.times = torch.randperm(400, generator=torch.Generator().manual_seed(0)).double() // 4
    parts = split(dataset, Train()).parts()
    assert [(int(own.times.min()), int(own.times.max())) for own in parts.values()] == [(0, 71), (72, 79), (80, 99)]


def test_a_rows_answer_or_refusal_never_depends_on_its_neighbours(finished_run):
    images, ensemble = pictures(9)[0].astype(np.float32), finished_run.ensemble
    for odd in (images[:1] / 255, images[:1] * 257):
        for rows, place in ((odd, 0), (np.vstack([images, odd]), 9)):
            with pytest.raises(UsageError, match=f"another scale.*row {place} "):
                ensemble.predict(rows)
    dark = np.vstack([images[:1] // 100, images])
    np.testing.assert_allclose(ensemble.predict_proba(dark[:1]), ensemble.predict_proba(dark)[:1], atol=1e-6)
    assert quick_fit("mlp", 100 + X[:, :2], NOISE, epochs=1).predict([[0.5, 0.01]]).shape == (1,)


def pairs(x, y):
    return TensorDataset(torch.tensor(x), torch.tensor(y))


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [
        ((X, NOISE), (2 * X, NOISE), {}),
        ((pairs(X, NOISE),), (pairs(2 * X, NOISE),), {}),
        ((X, np.array(["a", "b"])[NOISE]), (X, np.array(["a", "c"])[NOISE]), {}),
        ((pd.DataFrame(X).add_prefix("a"), NOISE), (pd.DataFrame(X).add_prefix("b"), NOISE), {}),
        ((X, NOISE), (X, NOISE), {"sample_weight": 1 + NOISE}),
    ],
    ids=["rescaled", "a rescaled dataset", "renamed classes", "renamed columns", "weighted"],
)
def test_resuming_refuses_other_data(before, after, options, tmp_path):
    quick_fit(partial(nn.Linear, 30, 2), *before, epochs=1, out=tmp_path)
    with pytest.raises(UsageError, match="other data"):
        quick_fit(partial(nn.Linear, 30, 2), *after, epochs=1, out=tmp_path, resume=True, **options)


def test_resuming_compares_whole_values_and_frees_what_only_decides_the_speed(tiny_npz, tmp_path):
    def recipe(name, **speed):
        return tables(custom({"name": "a" * 90 + name, "objectives": ["task"]}), speed=speed)

    class Stopping(Observer):
        def epoch_ended(self, record):
            if record["epoch"] == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ensemblekit.run(recipe("x", checkpoint_seconds=0), data=tiny_npz, out=tmp_path / "run", observer=Stopping())
    with pytest.raises(UsageError, match=r"phases\.0\.name was"):
        ensemblekit.run(recipe("y"), data=tiny_npz, out=tmp_path / "run", resume=True)
    resumed = ensemblekit.run(recipe("x", stack=False, workers=1), data=tiny_npz, out=tmp_path / "run", resume=True)
    whole = ensemblekit.run(recipe("x"), data=tiny_npz, out=tmp_path / "whole")
    torch.testing.assert_close(weights(resumed.ensemble), weights(whole.ensemble), atol=1e-4, rtol=1e-4)


def test_compare_and_resume_notice_an_edited_loss(tiny_npz, tmp_path):
    def catalog_with(power):
        @component
        class Mine(Diversity):
            name = "mine"

            def build(self):
                return lambda step: step.outputs.abs().pow(power).mean()

        catalog = discover()
        catalog.register(Mine)
        return catalog

    def losses(power):
        found = ensemblekit.compare(
            [tables(diversity=["mine"])], seeds=1, data=tiny_npz, out=tmp_path, catalog=catalog_with(power)
        )
        return found.entries[0].runs[0][0]

    first = losses(1)
    assert losses(2)["nll"] != first["nll"]
    assert losses(1) == first
    run = min(tmp_path.glob("*/seed0"), key=lambda path: len(str(path)))
    with pytest.raises(UsageError, match=r"other code.*the losses of stage"):
        ensemblekit.run(run / "recipe.toml", out=run, resume=True, catalog=catalog_with(2))
