import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

import ensemblekit
from ensemblekit import UsageError
from helpers import CATALOG, quick_fit, same, vectors, weights

Y = np.arange(201) % 3
X = np.eye(4)[Y] * 4 + np.random.default_rng(0).normal(size=(201, 4))
PAIRS = TensorDataset(torch.tensor(X), torch.tensor(Y))


def fit(*arguments, **options):
    settings = {"epochs": 4, "batch_size": 20, "optimizer": {"lr": 0.05}, "catalog": CATALOG}
    return ensemblekit.fit(*arguments, **settings | options)


class Net(nn.Sequential):
    def __init__(self, outputs=3):
        super().__init__(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, outputs))


def accuracy(ensemble, inputs=X, labels=Y):
    return (ensemble.predict(inputs) == labels).mean()


SHARED = Net()


@pytest.mark.parametrize(
    "learner",
    [Net, Net(), lambda: SHARED, lambda shape, outputs: nn.Linear(shape[0], outputs), [Net, nn.Linear(4, 3)], "mlp"],
    ids=["class", "module", "one object", "factory", "list", "name"],
)
def test_every_form_of_learner_gives_members_that_start_apart(learner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ensemble = fit(learner, X, Y.astype(np.int32), members=2)
    assert accuracy(ensemble) > 0.95
    first, second = (next(member.parameters()) for member in ensemble.members)
    assert first.shape != second.shape or not torch.allclose(first, second, atol=0.01)
    assert "test" not in ensemble.metrics
    assert not list(Path().iterdir())


def test_a_trained_module_keeps_its_weights_and_gets_a_new_classifier():
    module = fit(Net, X, Y).members[0]
    before = weights(module)
    frozen = {"optimizer": {"lr": 1e-12}, "epochs": 1}
    first, second = fit(module, X, Y % 2, members=2, **frozen).members
    assert same(weights(module), before)
    torch.testing.assert_close([first[0].weight, second[0].weight], [module[0].weight] * 2)
    assert first[3].weight.shape == (2, 8)
    assert not torch.allclose(first[3].weight, second[3].weight)
    assert not torch.allclose(fit(module, X, Y, pretrained=False, **frozen).members[0][0].weight, module[0].weight)


class Dicts(torch.utils.data.Dataset):
    def __len__(self):
        return len(Y)

    def __getitem__(self, row):
        return {"features": torch.tensor(X[row]) + 0.1 * torch.randn(4), "label": "abc"[Y[row]], "file": "x.png"}


@pytest.mark.parametrize(
    ("data", "labels"),
    [
        (PAIRS, Y),
        (DataLoader(PAIRS, 20, shuffle=True), Y),
        (Dicts(), np.array(list("abc"))[Y]),
        (DataLoader(Dicts(), 20), np.array(list("abc"))[Y]),
    ],
)
def test_datasets_and_loaders_train_repeatably_and_leave_the_seed_alone(data, labels):
    state = torch.get_rng_state()
    first = fit(Net, data)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert same(weights(first.members), weights(fit(Net, data).members))
    assert accuracy(first, X, labels) > 0.95


def test_a_loaders_sampler_is_respected():
    ignored = np.arange(len(Y)) >= 60
    misleading = TensorDataset(torch.tensor(X), torch.tensor(np.where(ignored, (Y + 1) % 3, Y)))
    for sampler in (SubsetRandomSampler(range(60)), WeightedRandomSampler((~ignored).tolist(), 100)):
        assert accuracy(fit(Net, DataLoader(misleading, 10, sampler=sampler))) > 0.9
    with pytest.raises(UsageError, match="a DataLoader cannot give"):
        fit(Net, DataLoader(PAIRS, 20), method="bagging")


def test_token_ids():
    tokens = (np.random.default_rng(0).integers(100, size=(201, 5)) + 100 * Y[:, None]).astype(np.int32)
    ensemble = fit(lambda: nn.Sequential(nn.EmbeddingBag(300, 8), nn.Linear(8, 3)), tokens, Y)
    assert accuracy(ensemble, tokens[:, :4]) > 0.9


@pytest.mark.parametrize(
    ("outputs", "ending", "classes"),
    [
        (3, nn.Softmax(1), 3),
        (3, nn.LogSoftmax(1), 3),
        (1, nn.Flatten(0), 2),
        (1, nn.Sequential(nn.Sigmoid(), nn.Flatten(0)), 2),
    ],
)
def test_a_modules_last_step_is_read_right(outputs, ending, classes):
    labels = np.minimum(Y, classes - 1)
    ensemble = fit(lambda: nn.Sequential(nn.Linear(4, outputs), copy.deepcopy(ending)), X, labels, members=1)
    linear = next(layer for layer in ensemble.modules() if isinstance(layer, nn.Linear))
    logits = linear(torch.tensor(X).float()).detach()
    wanted = logits.softmax(1) if outputs > 1 else torch.cat([(-logits).sigmoid(), logits.sigmoid()], 1)
    np.testing.assert_allclose(ensemble.predict_proba(X), wanted, atol=1e-5)
    assert accuracy(ensemble, X, labels) > 0.9


@pytest.mark.parametrize(
    ("learner", "targets", "cause"),
    [
        (lambda: Net(5), Y, r"gives shape \(5,\) for each row, where \(3,\)"),
        (lambda: nn.Linear(7, 3), Y, "cannot be made for inputs of shape"),
        (nn.Linear, Y, "needs the arguments in_features, out_features"),
        (Net, Y[1:], "equally many"),
    ],
)
def test_what_would_be_misread_is_refused(learner, targets, cause):
    with pytest.raises(UsageError, match=cause):
        fit(learner, X, targets)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_regression_targets_of_either_shape(shape):
    values = 100 + 10 * X[:, 3]
    ensemble = fit(lambda: nn.Sequential(nn.Linear(4, 1), nn.Flatten(0)), X, values.reshape(shape), epochs=10)
    assert np.abs(ensemble.predict(X) - values).mean() < 1


def test_own_modules_load_again_with_their_factory(tmp_path):
    ensemble = fit([Net, nn.Linear(4, 3)], X, Y, members=3, test_data=(X, Y), out=tmp_path)
    loaded = ensemblekit.load(tmp_path, learner=[Net, nn.Linear(4, 3)])
    np.testing.assert_array_equal(loaded.predict_proba(X), ensemble.predict_proba(X))
    assert loaded.metrics["test"]["accuracy"] == accuracy(ensemble)
    with pytest.raises(UsageError, match="learner="):
        ensemblekit.load(tmp_path)


def test_scikit_learn_estimators():
    classifier = ensemblekit.EnsembleClassifier(Net(), members=2, epochs=10)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), classifier), {"ensembleclassifier__lr": np.array([1e-7, 0.05])}, cv=2
    )
    search.fit(X, np.array(list("abc"))[Y])
    assert search.best_params_ == {"ensembleclassifier__lr": 0.05}
    assert search.best_score_ > 0.9
    assert search.classes_.tolist() == list("abc")
    assert search.predict_proba(X).shape == (201, 3)
    regressor = clone(ensemblekit.EnsembleRegressor(members=2, epochs=8))
    assert regressor.fit(X, Y * 10).score(X, Y * 10) > 0.8


def test_folds_are_the_methods_if_it_has_any():
    x = np.random.default_rng(0).normal(size=(90, 4))
    ensemble = ensemblekit.fit("mlp", x, x[:, 0] > 0, method="kfold", folds=3, epochs=1)
    assert (len(ensemble.members), ensemble.metrics["train_rows"]) == (3, 90)
    ensemble = ensemblekit.fit("mlp", x, x[:, 0] > 0, method="kfold", folds=3, fold=1, epochs=1)
    assert (len(ensemble.members), ensemble.metrics["train_rows"]) == (5, 60)


def test_given_validation_rows_that_also_train_are_pointed_out():
    x = np.random.default_rng(0).normal(size=(90, 4))
    ensemble = ensemblekit.fit("mlp", x[:60], x[:60, 0] > 0, validation_data=(x[50:], x[50:, 0] > 0), epochs=1)
    assert any(note.startswith("10 of the 40 validation rows are training rows") for note in ensemble.metrics["notes"])


def test_an_ensemble_and_its_folder_are_not_mistaken_for_each_other(finished_run):
    with pytest.raises(ensemblekit.UsageError, match="export takes an ensemble"):
        ensemblekit.export(finished_run.folder, "model.onnx")
    with pytest.raises(ensemblekit.UsageError, match="evaluate takes a run's folder"):
        ensemblekit.evaluate(finished_run.ensemble)


@pytest.mark.parametrize(("enough_rows", "epochs"), [(50, 2), (100, 2), (900, 6)])
def test_few_rows_get_more_epochs(tmp_path, enough_rows, epochs):
    fit("mlp", X[:100], Y[:100], epochs=2, enough_rows=enough_rows, validation=0, out=tmp_path / "run")
    assert len((tmp_path / "run" / "history.jsonl").read_text().splitlines()) == epochs


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (slice(5), {}, "^x has 20 rows, but y has 5"),
        (slice(None), {"test_data": (np.ones((2, 3)), [0, 1])}, "^test_data's x has rows of shape .*, but x's are"),
    ],
)
def test_a_mistake_names_the_argument_and_no_files_key(labels, options, message):
    x, y = vectors(20)
    with pytest.raises(ensemblekit.UsageError, match=message):
        quick_fit("mlp", x, y[labels], **options)
