import json
import os
import random
import shutil

import numpy as np
import pytest
import torch

import ensemblekit
from ensemblekit import UsageError
from ensemblekit.model.files import read_tensors, write_tensors
from helpers import picture_arrays, same, tables, weights

ARRAYS = picture_arrays()


def test_the_model_returned_saved_and_reported_is_one(finished_run, tmp_path):
    shutil.copy(finished_run.folder / "model.safetensors", tmp_path)
    loaded = ensemblekit.load(tmp_path)
    assert same(weights(loaded), weights(finished_run.ensemble))
    assert (loaded.classes, loaded.class_names) == ([0, 1, 2], ["ant", "bee", "cat"])

    metrics = json.loads((finished_run.folder / "metrics.json").read_text())
    assert metrics == finished_run.metrics
    assert (metrics["format_version"], metrics["parameters"]) == (2, 2 * (64 * 8 + 8 + 8 * 3 + 3) + 6 * 3 + 3)
    probabilities = loaded.predict_proba(ARRAYS["x_test"])
    assert metrics["test"]["accuracy"] == (loaded.predict(ARRAYS["x_test"]) == ARRAYS["y_test"]).mean()
    assert metrics["test"]["nll"] == pytest.approx(-np.log(probabilities[np.arange(90), ARRAYS["y_test"]]).mean())
    assert ensemblekit.evaluate(finished_run.folder, device="cpu") == metrics["test"]
    np.testing.assert_allclose(loaded(torch.from_numpy(ARRAYS["x_test"][..., None])).detach(), probabilities, atol=1e-6)


def test_the_resolved_recipe_repeats_the_run(finished_run, tmp_path):
    again = ensemblekit.run(finished_run.folder / "recipe.toml", out=tmp_path, device="cpu")
    assert same(weights(again.ensemble), weights(finished_run.ensemble))
    history = [json.loads(line) for line in (tmp_path / "history.jsonl").read_text().splitlines()]
    assert history == finished_run.history
    assert [record["stage"] for record in history] == ["pretrain", "fdl"]


@pytest.mark.usefixtures("two_threads")
def test_the_library_is_silent_and_leaves_the_process_alone(tiny_npz, tmp_path, capfd):
    def process():
        generators = (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate())
        return generators, torch.get_num_threads(), dict(os.environ), torch.is_grad_enabled()

    before = process()
    ensemblekit.run(tables("fdl", {"name": "mlp", "dropout": 0.5}), data=tiny_npz, out=tmp_path)
    ensemblekit.load(tmp_path).predict(ARRAYS["x_test"])
    assert process() == before
    assert capfd.readouterr() == ("", "")


def test_a_run_overwrites_nothing(finished_run, tiny_npz, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="already holds a run"):
        ensemblekit.run(tables(), data=tiny_npz, out=finished_run.folder)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UsageError, match="holds other files"):
        ensemblekit.run(tables(), data=tiny_npz, out=tmp_path, resume=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.strftime", lambda _: "now")
    assert [ensemblekit.run(tables(), data=tiny_npz).folder.name for _ in "ab"] == ["custom-now", "custom-now-2"]


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (ARRAYS["x_test"][:, 1:], r"shape \(90, 7, 8\)"),
        (ARRAYS["x_test"][:, None], "channels first"),
        (ARRAYS["x_test"] / 255, "another scale"),
        (ARRAYS["x_test"] * 257.0, "another scale"),
        (np.full((1, 8, 8), np.nan), "NaN"),
        (ARRAYS["x_test"][:0], "no rows"),
    ],
)
def test_inputs_that_would_be_misread_are_refused(finished_run, inputs, cause):
    with pytest.raises(UsageError, match=cause):
        finished_run.ensemble.predict(inputs)


def test_inputs_of_any_number_type_and_layout_agree(finished_run):
    images = ARRAYS["x_test"]
    wanted = finished_run.ensemble.predict_proba(images)
    for same_images in (images.astype(float), images.tolist(), torch.from_numpy(images), np.asfortranarray(images)):
        np.testing.assert_array_equal(finished_run.ensemble.predict_proba(same_images), wanted)


def test_evaluate_matches_classes_by_name(finished_run, tmp_path):
    np.savez(
        tmp_path / "other.npz",
        x_train=ARRAYS["x_test"],
        y_train=2 - ARRAYS["y_test"],
        class_names=["cat", "bee", "ant"],
    )
    assert (
        ensemblekit.evaluate(finished_run.folder, data=tmp_path / "other.npz", device="cpu")
        == finished_run.metrics["test"]
    )
    np.savez(
        tmp_path / "other.npz", x_train=ARRAYS["x_test"], y_train=ARRAYS["y_test"], class_names=["ant", "bee", "dog"]
    )
    with pytest.raises(UsageError, match="does not know: dog"):
        ensemblekit.evaluate(finished_run.folder, data=tmp_path / "other.npz")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda description: description.update(format_version=3), "format version 3"),
        (lambda description: description["aggregator"].update(name="theirs"), "no aggregator called 'theirs'"),
        (lambda description: description["learners"][0].update(hidden=[9]), "does not hold the model"),
        (lambda description: description.pop("task"), "does not hold the model"),
    ],
)
def test_a_model_that_cannot_be_loaded_says_why(finished_run, tmp_path, change, cause):
    tensors, description = read_tensors(finished_run.folder / "model.safetensors")
    change(description)
    write_tensors(tmp_path / "model.safetensors", tensors, description)
    with pytest.raises(UsageError, match=cause):
        ensemblekit.load(tmp_path)


def test_a_truncated_model_is_named(finished_run, tmp_path):
    (tmp_path / "model.safetensors").write_bytes((finished_run.folder / "model.safetensors").read_bytes()[:-10])
    with pytest.raises(UsageError, match="is damaged"):
        ensemblekit.load(tmp_path)
