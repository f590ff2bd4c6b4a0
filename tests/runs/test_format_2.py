"""format_2/ holds run folders of version 2. Every later release must read them as they are."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ensemblekit
from situations import answers

ANSWERS = {
    "table": [100.47146, 100.79839],
    "labels": [[0.57385, 0.53375], [0.62493, 0.54851]],
    "text": [[0.50848, 0.49152], [0.49944, 0.50056]],
    "photos": [[0.33921, 0.32781, 0.33297], [0.33462, 0.33019, 0.33519]],
}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_2"), tmp_path / "moved")


def first_answers(ensemble, stored, name):
    rows = np.load(stored / "pictures.npz")["x_train"] if name == "photos" else pd.read_csv(stored / "rows.csv")
    return answers(ensemble, rows[:2])


@pytest.mark.parametrize("name", ANSWERS)
def test_version_2_predicts_and_reports(stored, name):
    ensemble = ensemblekit.load(stored / name)
    np.testing.assert_allclose(first_answers(ensemble, stored, name), ANSWERS[name], atol=1e-4)
    assert ensemblekit.report(stored / name).exists()


@pytest.mark.parametrize("name", ["table", "labels"])
def test_version_2_resumes_to_where_it_would_have_ended(stored, name):
    folder = stored / f"stopped_{name}"
    assert not (folder / "metrics.json").exists()
    result = ensemblekit.run(folder / "recipe.toml", out=folder, resume=True, device="cpu")
    np.testing.assert_allclose(first_answers(result.ensemble, stored, name), ANSWERS[name], atol=2e-3)
