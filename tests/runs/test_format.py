"""format_1/ holds run folders of version 1. They are never written again: every later release must read them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ensemblekit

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
