"""run, fit, combine, the estimators, evaluate and predict take the same kinds of data."""

import os
import random
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
import torch
from PIL import Image
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import ensemblekit
from ensemblekit import Observer, UsageError
from ensemblekit.data.torch_reading import Reader
from helpers import CATALOG, EXAMPLE_PLUGIN, network, quick_fit, same, tables, vectors, weights

X, Y = vectors(400)
X_NEW, Y_NEW = vectors(200, seed=1)
MLP = {"name": "mlp", "hidden": [16]}


def pairs(*arrays):
    return TensorDataset(*map(torch.tensor, arrays))


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def test_arrays_a_file_and_a_recipe_train_one_model(tmp_path):
    np.savez(path := tmp_path / "rows.npz", x_train=X, y_train=Y)
    train = {"epochs": 6, "batch_size": 32, "optimizer": {"lr": 0.03}, "test": 0}
    recipe = {"data": "fashion_mnist_mini", "learner": MLP, "method": "custom", "train": train}
    (file := tmp_path / "mine.toml").write_text(tomli_w.dumps(recipe))
    options = {"epochs": 6, "batch_size": 32, "lr": 0.03, "members": 2, "options": {"device": "cpu"}}
    first, *others = [
        quick_fit(MLP, X, Y, members=2),
        quick_fit(MLP, path, members=2),
        quick_fit(MLP, sparse.csr_matrix(X), Y, members=2),
        ensemblekit.fit(file, X, Y, device="cpu"),
        ensemblekit.run(recipe, data=path, out=tmp_path / "a", device="cpu").ensemble,
        ensemblekit.run(recipe, data=(X, Y), out=tmp_path / "b", device="cpu").ensemble,
        ensemblekit.EnsembleClassifier(MLP, **options).fit(X, Y).ensemble_,
        ensemblekit.EnsembleClassifier(str(file), **options).fit(X, Y).ensemble_,
    ]
    assert all(same(weights(first), weights(other)) for other in others)
    assert same(weights(quick_fit(network, X, Y).models), weights(quick_fit(network, pairs(X, Y)).models))


@pytest.mark.parametrize("learner", [MLP, network], ids=["registered", "own"])
def test_predict_evaluate_and_combine_take_all_that_fit_takes(learner, tmp_path):
    ensemble = quick_fit(learner, X, Y, out=tmp_path / "run")
    np.savez(path := tmp_path / "new.npz", x_train=X_NEW, y_train=Y_NEW)
    labelled = [
        path,
        pairs(X_NEW, Y_NEW),
        DataLoader(pairs(X_NEW, Y_NEW), 64, shuffle=True),
        Stream(pairs(X_NEW, Y_NEW)),
    ]
    wanted = ensemble.predict_proba(X_NEW)
    for given in [
        *labelled,
        pairs(X_NEW),
        sparse.coo_matrix(X_NEW),
        torch.tensor(X_NEW).to_sparse(),
        pd.DataFrame(X_NEW),
    ]:
        np.testing.assert_allclose(ensemble.predict_proba(given), wanted, atol=1e-6)
    accuracy = (wanted.argmax(1) == Y_NEW).mean()
    for given in [*labelled, (X_NEW, Y_NEW)]:
        assert ensemblekit.evaluate(tmp_path / "run", data=given, learner=network)["accuracy"] == accuracy
        joined = ensemblekit.combine([ensemble, ensemble], *(given if isinstance(given, tuple) else [given]))
        assert (joined.metrics["validation"]["rows"], joined.metrics["validation"]["accuracy"]) == (200, accuracy)
        if given is not path:
            assert quick_fit(network, X, Y, validation_data=given).metrics["validation"]["rows"] == 200


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = network()

    def forward(self, first, second):
        return self.inner(torch.cat([first, second], 1))


class OneDict(TwoInputs):
    def forward(self, batch):
        return super().forward(batch["first"], batch["second"])


@pytest.mark.parametrize(
    ("module", "form"),
    [
        (TwoInputs, lambda a, b, y: ((a, b), y)),
        (TwoInputs, lambda a, b, y: ({"second": b, "first": a}, y)),
        (OneDict, lambda a, b, y: ({"second": b, "first": a}, y)),
        (TwoInputs, lambda a, b, y: (pairs(a, b, y),)),
        (
            TwoInputs,
            lambda a, b, y: (DataLoader([((one, two), label) for one, two, label in zip(a, b, y, strict=True)], 32),),
        ),
        (
            TwoInputs,
            lambda a, b, y: (
                Subset(
                    [{"first": a[n], "second": b[n], "row": n, "label": y[n]} for n in range(len(y))], range(len(y))
                ),
            ),
        ),
        (MLP, lambda a, b, y: ((a, b), y)),
    ],
    ids=["tuple", "dict", "one dict", "dataset", "loader", "dataset of dicts", "registered"],
)
def test_several_inputs(module, form, tmp_path):
    ensemble = quick_fit(module, *form(X[:, :2], X[:, 2:], Y), out=tmp_path)
    new = form(X_NEW[:, :2], X_NEW[:, 2:], Y_NEW)
    assert (ensemble.predict(new[0]) == Y_NEW).mean() > 0.9
    np.testing.assert_array_equal(ensemblekit.load(tmp_path, learner=module).predict(new[0]), ensemble.predict(new[0]))
    assert ensemblekit.combine([ensemble, ensemble], *new).metrics["validation"]["accuracy"] > 0.9


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(20, 8), nn.Linear(8, 2)

    def forward(self, ids, mask):
        return self.out(self.words(ids).masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True))


def padded(rows):
    ids = nn.utils.rnn.pad_sequence([words for words, _ in rows], batch_first=True)
    return {"ids": ids, "mask": ids > 0, "labels": torch.tensor([label for _, label in rows])}


@pytest.mark.parametrize("method", ["deep", "batch_ensemble"])
def test_lengths_that_vary_train_validate_resume_and_export(method, tmp_path):
    import onnxruntime

    random = torch.Generator().manual_seed(0)
    texts = [(torch.randint(1, 10, (3 + n % 17,), generator=random) + 10 * (n % 2), n % 2) for n in range(320)]
    held = DataLoader(texts[200:], 8, collate_fn=padded)

    def fit(**options):
        loader = DataLoader(texts[:200], 8, shuffle=True, collate_fn=padded)
        return quick_fit(Masked, loader, validation_data=held, method=method, epochs=3, checkpoint_seconds=0, **options)

    class Stopping(Observer):
        def epoch_ended(self, record):
            raise KeyboardInterrupt

    ensemble = fit()
    assert ensemble.metrics["validation"]["accuracy"] == 1
    with pytest.raises(KeyboardInterrupt):
        fit(out=tmp_path / "run", observer=Stopping())
    assert same(weights(fit(out=tmp_path / "run", resume=True)), weights(ensemble))

    wanted = ensemble.predict_proba(held)
    words = [own for own, _ in texts[200:]]
    np.testing.assert_allclose(
        ensemble.predict_proba({"ids": words, "mask": [own > 0 for own in words]}), wanted, atol=1e-5
    )
    ensemblekit.export(ensemble, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for rows in (1, 5):
        batch = padded(texts[200 : 200 + rows])
        (found,) = session.run(None, {f"input.{key}": batch[key].numpy() for key in ("ids", "mask")})
        np.testing.assert_allclose(found, wanted[:rows], atol=1e-5)


def test_series_of_other_lengths_are_predicted_each_as_if_alone():
    series = np.random.default_rng(0).normal(size=(300, 1, 30)) + (Y[:300] > 0)[:, None, None]
    ensemble = quick_fit(
        lambda: nn.Sequential(nn.Conv1d(1, 4, 3), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(4, 2)),
        series,
        Y[:300] > 0,
    )
    ragged = [row[:, : 15 + n % 9] for n, row in enumerate(series[:40])]
    alone = np.concatenate([ensemble.predict_proba(row[None]) for row in ragged])
    np.testing.assert_allclose(ensemble.predict_proba(ragged), alone, atol=1e-6)
    assert (alone.argmax(1) == (Y[:40] > 0)).mean() > 0.9
    with pytest.raises(UsageError, match=r"rows of shape \(1, 2\)"):
        ensemble.predict(series[..., :2])
    with pytest.raises(UsageError, match="collate_fn pads"):
        quick_fit(ensemble, ragged, Y[:40] > 0)


class Jittered(torch.utils.data.Dataset):
    def __init__(self, log=None):
        self.log = log

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        if self.log:
            (self.log / str(os.getpid())).touch()
        return torch.tensor(X[row]) + 0.1 * (torch.randn(6) + random.random() + np.random.rand()), Y[row]


def test_workers_read_a_dataset_and_change_nothing(tmp_path):
    alone = quick_fit(network, Jittered(), workers=0, epochs=2)
    assert same(weights(quick_fit(network, Jittered(tmp_path), workers=2, epochs=2)), weights(alone))
    assert len(list(tmp_path.iterdir())) > 2
    assert any("random transforms" in note for note in alone.metrics["notes"])
    assert not quick_fit(network, Jittered(), validation_data=(X_NEW, Y_NEW), task="classification").metrics["notes"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_slow_dataset_gets_workers_unless_it_holds_an_open_file(tmp_path):
    class Slow(Jittered):
        def __getitem__(self, row):
            time.sleep(0.004)
            return super().__getitem__(row)

    def workers_for(dataset):
        reader = Reader(dataset, range(400), most=2)
        next(reader.read_all())
        return reader.workers

    assert (workers_for(Slow()) > 0, workers_for(pairs(X, Y))) == (True, 0)
    with (tmp_path / "rows").open("wb") as file:
        holding = Slow()
        holding.file = file
        assert workers_for(holding) == 0


def test_a_loader_sorted_by_class_is_shuffled():
    order = np.argsort(Y)
    module = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))
    ensemble = quick_fit(module, DataLoader(pairs(X[order], Y[order]), 32))
    assert (ensemble.predict(X_NEW) == Y_NEW).mean() > 0.9
    assert "shuffled here" in str(ensemble.metrics["notes"])
    assert "shuffle it" in str(quick_fit(module, DataLoader(Stream(pairs(X[order], Y[order])), 32)).metrics["notes"])


def photos(root, names, count):
    for name in names:
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = np.random.default_rng([count, number]).integers(90, size=(6, 6, 3), dtype=np.uint8)
            pixels[..., ["ant", "bee", "cow"].index(name)] += 160
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


@pytest.mark.parametrize("transform", [ToTensor(), None])
def test_datasets_keep_their_class_names_and_parts_are_matched_by_them(transform, tmp_path):
    train = ImageFolder(photos(tmp_path / "train", ["ant", "bee", "cow"], 20), transform)
    held = ImageFolder(photos(tmp_path / "held", ["ant", "cow"], 9), transform)
    module = nn.Sequential(nn.Flatten(), nn.Linear(108, 3))
    ensemble = quick_fit(
        module, Subset(train, range(1, 60)), validation_data=DataLoader(held, 4) if transform else held
    )
    assert (ensemble.class_names, ensemble.metrics["validation"]["accuracy"]) == (["ant", "bee", "cow"], 1)
    assert ensemble.predict(held).tolist() == [0] * 9 + [2] * 9
    with pytest.raises(UsageError, match="not on PIL images") if transform else nullcontext():
        assert ensemble.predict([Image.open(held.samples[-1][0])]).tolist() == [2]
    assert ensemblekit.combine([ensemble], held).metrics["validation"]["accuracy"] == 1


def test_lists_of_pictures_train_as_their_folder_does(tmp_path):
    paths = sorted(photos(tmp_path, ["ant", "bee", "cow"], 20).glob("*/*"))
    names = [path.parent.name for path in paths]
    first, *others = (
        quick_fit(MLP, *data) for data in ([tmp_path], [paths, names], [[Image.open(p) for p in paths], names])
    )
    assert all(same(weights(first), weights(other)) for other in others)
    assert first.predict(tmp_path).tolist() == names


def test_a_frames_columns_are_found_by_name():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    ensemble = quick_fit(network, frame, Y, validation_data=(frame[list("fedcba")], Y))
    assert ensemble.metrics["validation"]["accuracy"] > 0.9
    np.testing.assert_array_equal(ensemble.predict(frame[list("fedcba")].assign(id="x")), ensemble.predict(X))
    with pytest.raises(UsageError, match="no column 'c'"):
        ensemble.predict(frame.drop(columns="c"))


@pytest.mark.parametrize("form", [lambda x: (x, np.arange(5000) % 3), lambda x: (pairs(x, np.arange(5000) % 3),)])
def test_an_error_gives_the_rows_number_in_the_data(form):
    spoilt = vectors(5000)[0]
    ensemble = quick_fit(network, X, Y, epochs=1)
    spoilt[4321, 2] = np.nan
    for call in (lambda: quick_fit(network, *form(spoilt)), lambda: ensemble.predict(form(spoilt)[0])):
        with pytest.raises(UsageError, match="row 4321 "):
            call()


@pytest.mark.parametrize("learner", [MLP, network], ids=["registered", "own"])
@pytest.mark.parametrize("method", ["deep", "kfold", "batch_ensemble", "fdl"])
def test_a_finished_ensemble_trains_further_from_all_its_weights(learner, method, tmp_path):
    first = quick_fit(
        learner, X, Y, method=method, optimizer={"name": "adam", "lr": 0.02}, calibrate=False, out=tmp_path / "first"
    )
    before = weights(first)
    unmoved = quick_fit(first, X_NEW, Y_NEW, epochs=1, optimizer={"lr": 1e-9})
    np.testing.assert_allclose(unmoved.predict_members(X), first.predict_members(X), atol=1e-5)
    shifted = quick_fit(
        tmp_path / "first" if learner is MLP else first, X_NEW, (Y_NEW + 1) % 3, epochs=20, out=tmp_path / "second"
    )
    assert (shifted.predict(X) == (Y + 1) % 3).mean() > 0.85
    assert same(weights(first), before)
    assert same(weights(ensemblekit.load(tmp_path / "second", learner=network)), weights(shifted))


def test_a_recipe_trains_a_run_further_and_holds_out_no_row_that_it_knows(tiny_npz, tmp_path):
    first = ensemblekit.run(tables("deep"), data=tiny_npz, out=tmp_path / "first")
    recipe = tables("deep", {"name": "run", "path": first.folder}, {"split_seed": 1, "validation": 0.5})
    second = ensemblekit.run(recipe, data=tiny_npz, out=tmp_path / "second")
    assert second.history[0]["losses"]["task"]["task"] < first.history[0]["losses"]["task"]["task"] / 3
    assert second.metrics["validation"]["rows"] < 25
    with pytest.raises(UsageError, match="may have seen the rows"):
        ensemblekit.run(recipe | {"method": "kfold"}, data=tiny_npz, out=tmp_path / "third")


def test_a_plugin_file_is_loaded_only_when_the_command_asks(cli, tiny_npz):
    Path("mine.toml").write_text(tomli_w.dumps(tables(learner="on_trunk")))
    plugin = ["--plugin", EXAMPLE_PLUGIN]
    assert "no learner called 'on_trunk'" in cli("run", "mine.toml", "--data", tiny_npz).stderr
    assert cli("run", "mine.toml", "--data", tiny_npz, "--out", "run", *plugin).exit_code == 0
    assert (cli("evaluate", "run").exit_code, cli("evaluate", "run", *plugin).exit_code) == (2, 0)
    assert "frozen random projection" in cli("list", "learner", "on_trunk", *plugin).stdout
    Path("broken.py").write_text("import missing_library")
    assert "broken.py did not load: ModuleNotFoundError" in cli("list", "--plugin", "broken.py").stderr


@pytest.mark.parametrize("estimator", ["EnsembleClassifier", "EnsembleRegressor"])
def test_the_estimators_pass_scikit_learns_checks(estimator):
    check_estimator(
        getattr(ensemblekit, estimator)(MLP, members=2, epochs=8, lr=0.03, options={"catalog": CATALOG}), on_skip=None
    )


@pytest.mark.parametrize("state", [None, np.int64(3), np.random.RandomState(0), np.random.default_rng(0)], ids=type)
def test_the_estimators_take_any_random_state_and_the_rows_weights(state):
    classifier = ensemblekit.EnsembleClassifier(MLP, members=2, epochs=6, batch_size=32, lr=0.03, random_state=state)
    trusted = np.arange(400) % 5 < 2
    assert classifier.fit(X, np.where(trusted, Y, 0), sample_weight=trusted).score(X_NEW, Y_NEW) > 0.85


def test_inputs_that_were_named_are_never_taken_by_position():
    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.out = nn.Embedding(9, 2), nn.Linear(4, 2)

        def forward(self, a, ids):
            return self.out(torch.cat([a, self.words(ids).mean(1)], 1))

    a, ids = np.random.default_rng(0).normal(size=(60, 2)), np.arange(120).reshape(60, 2) % 9
    ensemble = ensemblekit.fit(Two, {"ids": ids, "a": a}, a[:, 0] > 0, epochs=1)
    with pytest.raises(UsageError, match="by name, as a dict of ids, a"):
        ensemble.predict((a, ids))
    with pytest.raises(UsageError, match="in the input 'a'"):
        ensemble.predict({"a": a[:, :1], "ids": ids})
    with pytest.raises(UsageError, match="beyond its embedding"):
        ensemble.predict({"a": a, "ids": ids + 1})
