"""A caller's modules are taken as they are."""

import copy
import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn.utils import parametrizations

import ensemblekit
from ensemblekit import Observer, UsageError
from helpers import network, quick_fit, same, vectors, weights

X, Y = vectors(400)
X_NEW, Y_NEW = vectors(200, seed=1)
UNMOVED = {"members": 2, "epochs": 1, "optimizer": {"lr": 1e-9}}

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")


@pytest.fixture(autouse=True)
def seeded_modules():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def around(first, last=None):
    return nn.Sequential(first, nn.ReLU(), last or nn.Linear(16, 3))


class Wrapped(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.inner, self.way = network(), way

    def forward(self, rows):
        scores = self.inner(rows)
        ways = {
            "squeeze": scores.squeeze,
            "tuple": lambda: (scores, rows),
            "dict": lambda: {"hidden": rows, "logits": scores},
        }
        ways |= {
            "attribute": lambda: SimpleNamespace(logits=scores),
            "auxiliary": lambda: (scores, rows) if self.training else scores,
        }
        return ways[self.way]()


MODULES = {
    "lazy": lambda: around(nn.LazyLinear(16), nn.LazyLinear(3)),
    "lazy last": lambda: around(nn.Linear(6, 16), nn.LazyLinear(3)),
    "lazy norm": lambda: around(nn.Sequential(nn.Linear(6, 16), nn.LazyBatchNorm1d())),
    "weight norm": lambda: around(nn.utils.weight_norm(nn.Linear(6, 16))),
    "new weight norm": lambda: around(parametrizations.weight_norm(nn.Linear(6, 16))),
    "spectral norm": lambda: around(nn.utils.spectral_norm(nn.Linear(6, 16))),
    "new spectral norm": lambda: around(parametrizations.spectral_norm(nn.Linear(6, 16))),
    **{way: partial(Wrapped, way) for way in ("squeeze", "tuple", "dict", "attribute", "auxiliary")},
}


@pytest.mark.parametrize("built", [False, True], ids=["factory", "module"])
@pytest.mark.parametrize("name", MODULES)
def test_it_trains_saves_pickles_and_predicts_one_row_with_members_that_start_apart(name, built, tmp_path):
    learner = MODULES[name]() if built else lambda: MODULES[name]()
    ensemble = quick_fit(learner, X, Y, out=tmp_path)
    wanted = ensemble.predict_proba(X_NEW)
    assert (wanted.argmax(1) == Y_NEW).mean() > 0.9
    for twin in (
        ensemblekit.load(tmp_path, learner=learner),
        pickle.loads(pickle.dumps(ensemble)),
        copy.deepcopy(ensemble),
        ensemble,
    ):
        np.testing.assert_allclose(twin.predict_proba(X_NEW[:1]), wanted[:1], atol=1e-5)
    first, second = (
        next(p for p in m.parameters() if p.shape == (16, 6)) for m in quick_fit(learner, X, Y, **UNMOVED).members
    )
    assert not torch.allclose(first, second, atol=0.01)


class WithState(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.out = nn.GRUCell(6, 16), nn.Linear(16, 3)

    def forward(self, rows):
        return self.out(self.cell(rows, torch.zeros(rows.shape[0], 16)))


@pytest.mark.parametrize("learner", [WithState, "mlp", "chain"])
def test_a_default_dtype_of_float64(learner, tmp_path):
    torch.set_default_dtype(torch.float64)
    try:
        options = {"method": "endc"} if learner == "chain" else {"aggregator": "stacking"}
        ensemble = quick_fit(learner, X.astype(float), Y, validation=0.3, out=tmp_path, **options)
        assert (ensemblekit.load(tmp_path, learner=learner).predict(X_NEW) == Y_NEW).mean() > 0.7
        assert ensemble.predict_proba(X_NEW[:1]).shape == (1, 3)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_factory_is_called_with_the_datas_own_shape_alone():
    calls = set()

    def factory(shape, outputs):
        calls.add((shape, outputs))
        return nn.Linear(shape[0], outputs)

    quick_fit(factory, (10 * X).astype(int), Y, **UNMOVED)
    assert calls == {((6,), 3)}


def initialised(scheme, bias=None):
    module = network()
    for layer in (module[0], module[2]):
        scheme(layer.weight)
        if bias is not None:
            nn.init.constant_(layer.bias, bias)
    return module


def convolutional():
    return nn.Sequential(nn.Unflatten(1, (1, 2, 3)), nn.Conv2d(1, 3, 1), torchvision.models.resnet18(num_classes=3))


def attending():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.Sequential(nn.Unflatten(1, (6, 1)), nn.Linear(1, 8), layer, nn.Flatten(), nn.Linear(48, 3))


@pytest.mark.parametrize(
    "make",
    [
        lambda: initialised(nn.init.kaiming_normal_, 0),
        lambda: initialised(nn.init.xavier_uniform_, 0.1),
        convolutional,
        attending,
    ],
)
def test_members_of_an_untrained_module_draw_their_own_weights_by_its_scheme(make):
    module = make()
    first, second = quick_fit(module, X[:40], Y[:40], **UNMOVED).members
    for given, one, other in zip(module.parameters(), first.parameters(), second.parameters(), strict=True):
        if given.dim() > 1:
            assert not torch.allclose(one, other, atol=1e-4)
            torch.testing.assert_close(one.norm(), given.norm(), rtol=1e-2, atol=0)


def loaded_from_a_file():
    module = network()
    module.load_state_dict(quick_fit(network, X, Y).members[0].state_dict())
    return module


@pytest.mark.parametrize("make", [lambda: initialised(nn.init.kaiming_normal_), loaded_from_a_file])
def test_where_it_cannot_be_told_the_caller_is_asked(make):
    module = make()
    with pytest.raises(UsageError, match="pretrained=True"):
        quick_fit(module, X, Y, **UNMOVED)
    for pretrained in (True, False):
        first, second = quick_fit(module, X, Y, pretrained=pretrained, **UNMOVED).members
        assert (
            torch.allclose(first[0].weight, module[0].weight)
            == torch.allclose(first[0].weight, second[0].weight)
            == pretrained
        )
    (alone,) = quick_fit(module, X, Y, **UNMOVED | {"members": 1}).members
    torch.testing.assert_close(alone.state_dict(), module.state_dict())


def test_weights_that_the_caller_set_or_froze_are_kept_and_the_others_drawn():
    class Text(nn.Module):
        def __init__(self, table):
            super().__init__()
            self.words, self.places = (
                nn.Embedding.from_pretrained(table, freeze=False),
                nn.Parameter(torch.arange(48.0).view(6, 8) / 48),
            )
            self.frozen, self.out = nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 2)

        def forward(self, ids):
            return self.out(self.frozen(self.words(ids) + self.places).mean(1))

    module, ids = Text(0.3 * torch.randn(20, 8) + 0.1), np.random.default_rng(0).integers(20, size=(100, 6))
    for member in quick_fit(module, ids, ids[:, 0] % 2, **UNMOVED).members:
        kept = {
            name
            for name, own in member.state_dict().items()
            if torch.allclose(own, module.state_dict()[name], atol=1e-5)
        }
        assert kept == {"words.weight", "places", "frozen.weight", "frozen.bias"}


def test_trained_members_given_as_a_list_keep_all_their_weights():
    first = quick_fit(network, X, Y, members=2)
    again = quick_fit(list(first.members), X, Y, **UNMOVED | {"members": None})
    torch.testing.assert_close(weights(again.models), weights(first.models))


class Scaled(nn.Module):
    def forward(self, scores):
        return 1 + 4 * scores.sigmoid()


@pytest.mark.parametrize(
    ("ending", "values"),
    [
        (nn.Softplus(), 3000 * np.exp(X[:, 0] / 2)),
        (nn.Sigmoid(), 1 / (1 + np.exp(-2 * X[:, 0]))),
        (nn.Tanh(), np.tanh(X[:, 0] + 1)),
        (Scaled(), 1 + 4 / (1 + np.exp(-X[:, 0]))),
    ],
    ids=["softplus", "sigmoid", "tanh", "stars"],
)
def test_a_regressor_with_a_bounded_last_layer_fits_its_target(ending, values, tmp_path):
    module = nn.Sequential(network(1), ending)
    predicted = quick_fit(module, X, values, epochs=15, out=tmp_path).predict(X)
    assert np.abs(predicted - values).mean() < 0.1 * values.std()
    np.testing.assert_array_equal(ensemblekit.load(tmp_path, learner=module).predict(X), predicted)


class Stopping(Observer):
    def epoch_ended(self, record):
        if record["epoch"] == 2:
            raise KeyboardInterrupt


def test_load_and_resume_notice_that_a_modules_code_has_changed(tmp_path):
    def edited():
        return nn.Sequential(nn.Linear(6, 16), nn.LeakyReLU(0.1), nn.Linear(16, 3))

    options = {"out": tmp_path, "resume": True, "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        quick_fit(network, X, Y, observer=Stopping(), **options)
    with pytest.raises(UsageError, match="other code"):
        quick_fit(edited, X, Y, **options)
    assert same(weights(quick_fit(network, X, Y, **options)), weights(quick_fit(network, X, Y)))
    with pytest.raises(UsageError, match=r"the learner \(module\) now gives other outputs"):
        ensemblekit.load(tmp_path, learner=edited)
    with pytest.raises(UsageError, match="the module that it was trained with"):
        ensemblekit.load(tmp_path, learner=lambda: nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)))
