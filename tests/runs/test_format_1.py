"""format_1/ holds run folders of version 1. They are never written again: every later release must read them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import ensemblekit
from situations import answers

PROBABILITIES = [[0.99618, 0.0, 0.00382], [0.02022, 0.97888, 0.0009]]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "moved")


def first_answers(ensemble, stored):
    return ensemble.predict_proba(np.load(stored / "pictures.npz")["x_test"][:2])


def test_version_1_predicts_evaluates_and_reports(stored):
    ensemble = ensemblekit.load(stored / "finished")
    assert ensemble.class_names == ["ant", "bee", "cat"]
    np.testing.assert_allclose(first_answers(ensemble, stored), PROBABILITIES, atol=1e-4)
    assert ensemblekit.evaluate(stored / "finished")["nll"] == pytest.approx(ensemble.metrics["test"]["nll"], abs=1e-4)
    assert "Confusion matrix" in ensemblekit.report(stored / "finished").read_text(encoding="utf-8")


def test_version_1_of_a_table_predicts(stored):
    values = ensemblekit.load(stored / "table").predict({"a": [5, None], "b": ["v", "w"]})
    np.testing.assert_allclose(values, [1.6748621, 1.8216736], atol=1e-4)


def test_version_1_resumes_to_where_it_would_have_ended(stored):
    folder = stored / "stopped"
    before = [json.loads(line) for line in (folder / "history.jsonl").read_text().splitlines()]
    result = ensemblekit.run(folder / "recipe.toml", out=folder, resume=True, device="cpu")
    assert (len(before), len(result.history), result.history[:2]) == (2, 6, before)
    np.testing.assert_allclose(first_answers(result.ensemble, stored), PROBABILITIES, atol=2e-3)


def softmax_network():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 3), nn.Softmax(1))


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("own", [[0.287227, 0.381441, 0.331332], [0.228614, 0.439690, 0.331696]]),
        ("joined", [[0.333283, 0.333425, 0.333292], [0.333251, 0.333314, 0.333435]]),
        ("joined_regression", [1137.5519, 1132.6095]),
    ],
)
def test_version_1_of_own_modules_and_of_joined_models_predicts(stored, name, wanted):
    ensemble = ensemblekit.load(stored / name, learner=softmax_network)
    found = answers(ensemble, np.load(stored / "pictures.npz")["x_test"][:2])
    np.testing.assert_allclose(found, wanted, atol=3e-6, rtol=1e-6)
    assert ensemblekit.report(stored / name, learner=softmax_network).exists()


@pytest.mark.parametrize(
    ("name", "overrides", "wanted"),
    [
        ("chains", [], [[0.85234, 0.04276, 0.10490], [0.29714, 0.36513, 0.33772]]),
        ("chains", ["train.stack=false"], [[0.85234, 0.04276, 0.10490], [0.29714, 0.36513, 0.33772]]),
        ("regression", [], [1133.0397, 1131.8132]),  # Its data has copies of rows on both sides of the split.
    ],
)
def test_version_1_resumes_with_its_split_and_its_optimizers(stored, name, overrides, wanted):
    recipe = shutil.copy(stored / name / "recipe.toml", stored / "table" / "mine.toml")
    for _ in range(2):
        result = ensemblekit.run(recipe, overrides=overrides, out=stored / name, resume=True, device="cpu")
    found = answers(result.ensemble, np.load(stored / "pictures.npz")["x_test"][:2])
    np.testing.assert_allclose(found, wanted, atol=2e-3, rtol=0)
