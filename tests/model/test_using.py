import csv
import json

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.stats import entropy

import ensemblekit
from ensemblekit import Cascade, RunError
from helpers import picture_arrays, tables, trained

IMAGES = picture_arrays()["x_test"]


def softmax(logits):
    return torch.tensor(logits).softmax(-1).numpy()


def test_entropy_and_mutual_information(finished_run):
    ensemble = finished_run.ensemble
    members, found = softmax(ensemble.predict_members(IMAGES)), ensemble.uncertainty(IMAGES)
    np.testing.assert_allclose(found["entropy"], entropy(ensemble.predict_proba(IMAGES), axis=1), atol=1e-5)
    np.testing.assert_allclose(
        found["mutual_information"], entropy(members, members.mean(0), axis=2).mean(0), atol=1e-5
    )


def test_stopping_early_asks_the_second_member_only_where_the_first_is_unsure(cli, finished_run, tiny_npz):
    ensemble = finished_run.ensemble
    first = softmax(ensemble.predict_members(IMAGES))[0]
    threshold = float(np.median(first.max(1)))
    cascade = Cascade(ensemble, threshold)
    wanted = np.where(first.max(1, keepdims=True) >= threshold, first, ensemble.predict_proba(IMAGES))
    np.testing.assert_allclose(torch.cat(list(cascade.stream(IMAGES))), wanted, atol=1e-5)
    assert cascade.saved == 0.25
    result = cli("predict", finished_run.folder, tiny_npz, "--stop-at", threshold)
    assert "saved 25%" in result.stderr
    assert len(list(csv.DictReader(result.stdout.splitlines()))) == 90


def onnx_answers(path, inputs):
    return onnxruntime.InferenceSession(str(path)).run(None, {"input": inputs})[0]


def test_export_holds_the_whole_model_for_any_batch(cli, finished_run, tmp_path):
    result = cli("export", finished_run.folder, "model.onnx")
    assert (result.exit_code, [path.name for path in tmp_path.iterdir()]) == (0, ["model.onnx"])
    for images in (IMAGES[:1], IMAGES):
        np.testing.assert_allclose(
            onnx_answers("model.onnx", images[..., None]), finished_run.ensemble.predict_proba(images), atol=1e-5
        )
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["class_names"]) == ["ant", "bee", "cat"]
    assert "cut that from the middle" in metadata["input"]
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()


def test_export_of_a_decomposition_with_resizing(tmp_path):
    job, _ = trained(
        tables(learner="one_conv", train={"image_size": 6}, decomposition="one_vs_one", aggregator="majority_vote")
    )
    ensemblekit.export(job.ensemble, tmp_path / "m.onnx")
    np.testing.assert_allclose(
        onnx_answers(tmp_path / "m.onnx", IMAGES[..., None]), job.ensemble.predict_proba(IMAGES), atol=1e-3
    )


def test_export_of_a_table(tmp_path):
    (tmp_path / "t.csv").write_text(
        "a,b,y\n" + "".join(f"{n if n % 9 else ''},{'uv'[n % 2]},{n / 7}\n" for n in range(60))
    )
    ensemble = ensemblekit.run(
        tables(), data=tmp_path / "t.csv", overrides={"data.target": "y"}, out=tmp_path / "r"
    ).ensemble
    ensemblekit.export(ensemble, tmp_path / "m.onnx")
    settings = ensemble.preprocessing.settings()
    (a,) = settings["quantities"]
    rows = np.array([[(5 - a["origin"]) / a["unit"], settings["categories"]["b"].index("v")], [np.nan, -1]], np.float32)
    np.testing.assert_allclose(
        onnx_answers(tmp_path / "m.onnx", rows), ensemble.predict({"a": [5, None], "b": ["v", "w"]}), atol=1e-4
    )


def test_a_file_that_answers_differently_is_not_written(finished_run, tmp_path, monkeypatch):
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *arguments: [run(*arguments)[0] + 0.01])
    with pytest.raises(RunError, match="answers differ"):
        ensemblekit.export(finished_run.ensemble, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
