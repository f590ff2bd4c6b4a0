import csv
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

import ensemblekit
from ensemblekit import UsageError
from ensemblekit.engine import trunk_store
from ensemblekit_pretrained.image_networks import ImageMember, ImageTrunk

RANDOM = np.random.default_rng(0)
MOODS = RANDOM.choice(["good", "bad"], 240)
THINGS = RANDOM.choice(["film", "book"], 240)
TEXTS = [
    " ".join(RANDOM.permutation([mood, thing, *RANDOM.choice(["very", "a", "it", "is"], RANDOM.integers(2, 7))]))
    for mood, thing in zip(MOODS, THINGS, strict=True)
]


@pytest.fixture
def text_recipe(encoders, tmp_path):
    model = shutil.copytree(encoders["bert"][0], tmp_path / "tiny-bert")
    return {
        "data": {"name": "texts", "max_tokens": 16},
        "learner": {"name": "text_encoder", "model": str(model), "backbone_rate": 1.0},
        "method": {"name": "kfold", "folds": 2},
        "train": {"epochs": 12, "batch_size": 16, "optimizer": {"lr": 0.01}},
    }


@pytest.fixture
def photo_options(encoders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for number in range(90):
        (folder := Path("photos", ["red", "green", "blue"][number % 3])).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(150, size=(20 + number % 7, 24, 3)) + 100 * np.eye(3)[number % 3]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    return {"learner.model": str(encoders["dinov2"][0]), "learner.image_size": 16, "method.folds": 3}


def test_texts_are_learnt_and_the_run_needs_nothing_but_its_folder(text_recipe, tmp_path):
    fitted = ensemblekit.fit(text_recipe, TEXTS[:200], MOODS[:200], out=tmp_path / "run")
    assert (fitted.predict(TEXTS[200:]) == MOODS[200:]).mean() > 0.9
    assert fitted.metrics["validation"]["members"][0]["learner"] == "tiny-bert"
    shutil.rmtree(text_recipe["learner"]["model"])

    odd = [*TEXTS[:3], "", None, "好 坏", "very " * 100_000]
    wanted = fitted.predict_proba(odd)
    for again in (ensemblekit.load(tmp_path / "run"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_allclose(again.predict_proba(pd.Series(odd)), wanted, atol=1e-6)
    np.testing.assert_allclose(
        np.concatenate([fitted.predict_proba([text]) for text in odd[:4]]), wanted[:4], atol=1e-5
    )

    ensemblekit.export(fitted, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    ids = next(fitted.prepare(odd)).numpy()
    np.testing.assert_allclose(session.run(None, {"input": ids})[0], wanted, atol=1e-4)
    np.testing.assert_allclose(session.run(None, {"input": ids[:3, :12]})[0], wanted[:3], atol=1e-4)
    assert sum(tensor.dims == [14, 16] for tensor in onnx.load(tmp_path / "model.onnx").graph.initializer) == 1


def test_a_file_of_texts_from_the_command_line_to_the_report(text_recipe, cli):
    labels = np.where(np.arange(240) % 9, MOODS, MOODS[::-1])
    texts = ["<b>" + "very " * 20, "", *TEXTS[2:]]
    pd.DataFrame({"id": [f"a{n}" for n in range(240)], "review": texts, "mood": labels}).to_csv("all.csv", index=False)
    model = f"--set=learner.model={text_recipe['learner']['model']}"
    options = [model, "--set=data.target=mood", "--set=data.max_tokens=16", "--set=method.folds=2"]
    result = cli("run", "text", "--data", "all.csv", "--out", "run", *options)
    assert result.exit_code == 0, result.output
    for note in ("those of the column 'review'", "1 of 240 texts are cut after 16 tokens", "1 of 240 texts are empty"):
        assert note in result.output
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert sum(text in page for text in set(TEXTS)) >= 3
    assert ensemblekit.evaluate("run")["accuracy"] == ensemblekit.load("run").metrics["test"]["accuracy"]
    assert ensemblekit.evaluate("run", data="all.csv")["rows"] == 48
    assert cli("predict", "run", "all.csv", "--keep", "id", "--output", "out.csv").exit_code == 0
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        assert [row["id"] for row in csv.DictReader(file)] == [f"a{n}" for n in range(240)]


def test_a_texts_novelty_does_not_depend_on_its_padding(text_recipe, tmp_path):
    fitted = ensemblekit.fit(text_recipe, TEXTS[:200], MOODS[:200], epochs=2)
    texts = ["very " * 14, *TEXTS[200:]]
    novelty = fitted.uncertainty(texts)["novelty"]
    assert novelty[0] > 0.95 > np.median(novelty)
    np.testing.assert_allclose([fitted.uncertainty([text])["novelty"][0] for text in texts[:5]], novelty[:5], atol=1e-3)
    ensemblekit.export(fitted, tmp_path / "model.onnx", novelty=True)
    fed = {"input": next(fitted.prepare(texts)).numpy()}
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, fed)[1], novelty, atol=1e-3
    )


def test_a_rare_label_is_called_rare_after_a_short_run(text_recipe):
    labels = np.stack([np.arange(240) % 20 == 0, MOODS == "good"], 1).astype(int)
    fitted = ensemblekit.fit(text_recipe, TEXTS, labels, epochs=1, calibrate=False)
    assert fitted.predict_proba(TEXTS)[:, 0].mean() == pytest.approx(0.05, abs=0.02)


def test_texts_may_have_several_labels(text_recipe):
    frame = pd.DataFrame({"text": TEXTS, "liked": MOODS == "good", "seen": THINGS == "film"})
    labels = frame[["liked", "seen"]].to_numpy().astype(int)
    fitted = ensemblekit.fit(text_recipe, frame[["text"]], labels, metric="macro_f1")
    assert (fitted.predict(frame) == labels).mean() > 0.9


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (pd.DataFrame({"title": TEXTS, "body": TEXTS}), "data.text=COLUMN. It has 'title', 'body'"),
        (np.arange(240.0), "holds no texts"),
    ],
)
def test_unclear_texts_are_refused(text_recipe, x, message):
    with pytest.raises(UsageError, match=message):
        ensemblekit.fit(text_recipe, x, MOODS)


def test_other_recipes_read_a_file_as_a_table(tmp_path):
    pd.DataFrame({"x": RANDOM.normal(size=240), "y": MOODS}).to_csv(tmp_path / "a.csv", index=False)
    assert ensemblekit.fit("mlp", tmp_path / "a.csv", "y", epochs=1).preprocessing.kind == "columns"


def test_photos_are_learnt_and_exported(photo_options):
    Path("photos/red/0.png").rename("photos/blue/stray.png")
    result = ensemblekit.run("photos", data="photos", overrides=photo_options, out="run")
    assert result.metrics["test"]["accuracy"] > 0.9
    ensemblekit.export(ensemblekit.load("run"), "model.onnx")
    assert Path("model.onnx").stat().st_size


def test_the_report_names_the_file_of_a_mistake(photo_options):
    shutil.copytree("photos", "parts/train")
    Path("parts/test/blue").mkdir(parents=True)
    Path("parts/train/red/0.png").rename("parts/test/blue/a&b.png")
    ensemblekit.run("photos", data="parts", overrides=photo_options, out="run")
    assert "blue/a&amp;b.png" in Path("run/report.html").read_text(encoding="utf-8")


def test_the_trunk_sees_each_photo_once_in_a_whole_comparison(photo_options, monkeypatch):
    seen, forward = [], ImageTrunk.forward

    def counting(self, pixels):
        seen.extend(
            image.sum().item() for image in pixels if image.std() > 0.1 and 0 <= image.min() <= image.max() <= 1
        )
        return forward(self, pixels)

    monkeypatch.setattr(ImageTrunk, "forward", counting)
    options = photo_options | {"train.epochs": 2}
    ensemblekit.compare(["photos"], data="photos", overrides=options, seeds=2, folds=2, out="both")
    assert sum(seen.count(total) == 1 for total in seen) >= 90


@pytest.mark.parametrize(
    ("augment", "views"), [({"flip": True}, 2), ({"zoom": 0.5, "crop": 2, "views": 3}, 3)], ids=str
)
def test_members_train_on_a_few_views_that_the_trunk_sees_once(photo_options, monkeypatch, augment, views):
    trained_on, forward, passed = set(), ImageMember.forward, []

    def noting(self, tokens):
        if self.training:
            trained_on.update(row.numpy().tobytes() for row in tokens)
        return forward(self, tokens)

    class Counting(ensemblekit.Observer):
        def trunk_progressed(self, done, total):
            passed.append(total)

    monkeypatch.setattr(ImageMember, "forward", noting)
    options = photo_options | {"train.augment": augment, "train.test": 0, "train.epochs": 20}
    ensemblekit.run("photos", data="photos", overrides=options, out="run", observer=Counting())
    assert set(passed) == {90 * views}
    assert len(trained_on) == 90 * views


def test_outputs_kept_on_disk_train_as_those_in_memory(text_recipe, monkeypatch):
    in_memory = ensemblekit.fit(text_recipe, TEXTS, MOODS, epochs=1)
    files, spooled = [], trunk_store.tempfile.SpooledTemporaryFile
    monkeypatch.setattr(
        trunk_store.tempfile, "SpooledTemporaryFile", lambda _: files.append(spooled(5000)) or files[-1]
    )
    on_disk = ensemblekit.fit(text_recipe, TEXTS, MOODS, epochs=1)
    assert files[0]._rolled
    torch.testing.assert_close(on_disk.state_dict(), in_memory.state_dict(), atol=0, rtol=0)
    monkeypatch.setattr("ensemblekit.engine.job.through_trunks", lambda rows, *_: rows)
    never_kept = ensemblekit.fit(text_recipe, TEXTS, MOODS, epochs=1)
    np.testing.assert_allclose(never_kept.predict_proba(TEXTS), in_memory.predict_proba(TEXTS), atol=1e-3)


@pytest.fixture
def listed(photo_options):
    """A table beside the photos, with two labels for each. One row has none."""
    files = sorted(Path("photos").glob("*/*"))
    table = pd.DataFrame({"note": "a b", "file": [f"{path.parent.name}\\{path.name}" for path in files]})
    table["red"], table["cold"] = (
        [int(path.parent.name in own) for path in files] for own in ("red blue", "blue green")
    )
    table["red"] = table["red"].astype("Int64").mask(table.index == 1)
    table.to_csv("photos/list.csv", index=False)
    options = {"data.target": ["red", "cold"], "train.epochs": 40, "train.optimizer.lr": 0.01, "train.test": 0}
    return files, table, photo_options | options


def test_photos_may_be_listed_in_a_table_and_have_several_labels(listed):
    files, table, options = listed
    ensemble = ensemblekit.run("photos", data="photos/list.csv", overrides=options, out="run").ensemble
    wanted = table[["red", "cold"]].fillna(0).to_numpy(int)
    assert (ensemble.predict(files) == wanted).mean() > 0.9
    assert np.isnan(ensemble.out_of_fold).any(1).nonzero()[0].tolist() == [1]
    assert ((ensemble.out_of_fold > 0.5) == wanted).mean() > 0.9


def test_a_listed_photo_that_is_missing_is_named_with_its_line(listed):
    files, _, options = listed
    files[5].unlink()
    with pytest.raises(UsageError, match=f"line 7 has .*there is no file .*{files[5].name}"):
        ensemblekit.run("photos", data="photos/list.csv", overrides=options)


@pytest.mark.parametrize("changes", [{"learner.rank": 2}, {"learner.blocks": 0}, {"train.augment.flip": True}], ids=str)
def test_other_ways_to_train_learn_and_load(photo_options, changes):
    result = ensemblekit.run("photos", data="photos", overrides=photo_options | changes, out="run")
    assert ensemblekit.evaluate("run")["accuracy"] == result.metrics["test"]["accuracy"] > 0.85


@pytest.mark.parametrize("family", ["bert", "resnet"])
def test_members_that_own_only_a_head_train_at_any_backbone_rate(family, photo_options, encoders):
    changes = {"learner.model": str(encoders[family][0]), "learner.blocks": 0, "learner.backbone_rate": 0.1}
    if family == "bert":
        result = ensemblekit.run("text", data=(TEXTS, MOODS), overrides=changes | {"data.max_tokens": 16})
    else:
        result = ensemblekit.run("photos", data="photos", overrides=photo_options | changes)
    assert result.history[-1]["validation"]["loss"] < result.history[0]["validation"]["loss"]


def test_fit_takes_paths(photo_options, encoders):
    files = sorted(Path("photos").glob("*/*"))
    learner = {"name": "image_encoder", "model": str(encoders["resnet"][0]), "image_size": 16}
    labels = [path.parent.name for path in files]
    fitted = ensemblekit.fit(learner, files, labels, members=2, epochs=6, batch_size=16, optimizer={"lr": 0.01})
    assert (fitted.predict(files) == labels).mean() > 0.9


def test_a_stopped_run_resumes_exactly(text_recipe, tmp_path):
    class Stop(ensemblekit.Observer):
        def epoch_ended(self, record):
            if record["epoch"] == 2:
                raise KeyError

    options = {"epochs": 3, "checkpoint_seconds": 0}
    with pytest.raises(KeyError):
        ensemblekit.fit(text_recipe, TEXTS, MOODS, out=tmp_path / "run", observer=Stop(), **options)
    resumed = ensemblekit.fit(text_recipe, TEXTS, MOODS, out=tmp_path / "run", resume=True, **options)
    whole = ensemblekit.fit(text_recipe, TEXTS, MOODS, **options)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
