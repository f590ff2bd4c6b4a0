import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import ensemblekit
from ensemblekit import UsageError
from helpers import CATALOG, picture_arrays, pictures, same, tables, weights

X, Y = pictures(150, seed=5)
NAMES = np.array(["ant", "bee", "cat"])


def quick(learner, images, labels):
    return ensemblekit.fit(learner, images, labels, epochs=2, batch_size=16, optimizer={"lr": 0.02}, catalog=CATALOG)


def test_modules_of_different_shapes_and_class_orders(tmp_path):
    inputs = X.reshape(150, -1) / 255
    models = [nn.Linear(64, 3), nn.Sequential(nn.Linear(64, 5), nn.BatchNorm1d(5), nn.Linear(5, 3), nn.Softmax(1))]
    before = [weights(model) for model in models]
    classes = [["cat", "ant", "bee"], None]
    joined = ensemblekit.combine(models, inputs, NAMES[Y], classes=classes, out=tmp_path)
    assert all(map(same, before, map(weights, models)))
    assert models[1].training

    tensor = torch.tensor(inputs).float()
    mean = (models[0](tensor).softmax(1) + models[1].eval()(tensor)[:, [2, 0, 1]]) / 2
    assert joined.classes == classes[0]
    np.testing.assert_allclose(
        joined.predict_proba(inputs), (mean.log() / joined.temperature).softmax(1).detach(), atol=1e-4
    )
    np.testing.assert_array_equal(
        ensemblekit.load(tmp_path, learner=models).predict_proba(inputs), joined.predict_proba(inputs)
    )


def test_each_member_keeps_its_own_preprocessing():
    photos = [Image.fromarray(image) for image in X]
    large = np.stack([np.asarray(photo.resize((12, 12)).convert("RGB")) for photo in photos])
    members = [quick("mlp", X, NAMES[Y]), quick("one_conv", large, NAMES[Y])]
    joined = ensemblekit.combine(members, photos, NAMES[Y], aggregator="greedy")
    for own, member in zip(joined.predict_members(photos), members, strict=True):
        np.testing.assert_allclose(np.exp(own), member.predict_proba(photos), atol=1e-5)
    assert joined.metrics["validation"]["accuracy"] > 0.95


def test_regression_models_are_averaged_in_their_own_units():
    inputs = np.random.default_rng(0).normal(size=(120, 2))
    first, second = quick("mlp", inputs, 100 + 5 * inputs[:, 0]), nn.Linear(2, 1)
    wanted = (first.predict(inputs) + second(torch.tensor(inputs).float())[:, 0].detach().numpy()) / 2
    np.testing.assert_allclose(
        ensemblekit.combine([first, second], inputs, 50 + inputs[:, 0]).predict(inputs), wanted, rtol=1e-4
    )


def test_models_of_other_classes_are_refused():
    with pytest.raises(UsageError, match="only one has cat, dog"):
        ensemblekit.combine(
            [quick("mlp", X, NAMES[Y]), quick("mlp", X, np.array(["ant", "bee", "dog"])[Y])], X, NAMES[Y]
        )


def test_a_recipe_joins_runs_on_rows_that_none_trained_on_and_outlives_them(cli, tmp_path):
    arrays = picture_arrays(900)
    np.savez("data.npz", **arrays)
    for name, seed in (("first", 0), ("second", 1)):
        ensemblekit.run(
            tables(train={"validation": 0.5, "split_seed": seed, "epochs": 1}), data="data.npz", out=f"runs/{name}"
        )
    cli("init", "combine_runs")
    printed = cli(
        "run", "combine_runs.toml", "--data", "data.npz", "--set", "train.validation=0.5", "--out", "joined"
    ).stdout
    assert "validation rows are left out, since a member was trained on them" in printed
    shutil.rmtree("runs")
    joined = ensemblekit.load("joined")
    assert 150 < joined.metrics["validation"]["rows"] < 300
    assert (joined.predict(arrays["x_test"]) == arrays["y_test"]).mean() == joined.metrics["test"]["accuracy"] > 0.95
