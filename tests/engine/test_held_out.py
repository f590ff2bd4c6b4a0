"""Held-out outputs from a holdout, from folds and from a bootstrap."""

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, roc_auc_score
from torch import nn
from torch.nn import functional

import ensemblekit
from ensemblekit import Cascade, Observer, Regression, TensorRows, UsageError
from ensemblekit.contracts.seeds import generator
from ensemblekit.data.dealing import deal_folds
from ensemblekit.engine.sampling import Sampler
from ensemblekit.model.files import read_tensors
from helpers import batches_of_stage, make_job, pictures, quick_fit, tables, trained, vectors
from situations import CATALOG as WITH_EXAMPLES

X, Y = vectors(300)
X_NEW, Y_NEW = vectors(1000, seed=1)
NOISE = np.random.default_rng(0).integers(2, size=300)
MLP = {"name": "mlp", "hidden": [32]}


def test_each_row_is_held_out_by_one_member_and_trains_the_others():
    job = make_job(tables({"name": "kfold", "folds": 4}))
    mask, rows = Sampler(job).mask, torch.cat([batch.rows for batch in batches_of_stage(job, 0).epoch(0)], 1)
    assert (len(job.splits.train), mask.sum(0).unique().tolist()) == (240, [1])
    for held, seen in zip(mask, rows, strict=True):
        assert seen.unique().tolist() == (~held).nonzero()[:, 0].tolist()
        assert torch.bincount(job.splits.train.targets[held]).tolist() == [20, 20, 20]


def test_out_of_fold_answers_come_from_the_member_that_never_saw_the_row_in_the_targets_units(tmp_path):
    values = 5000 + 10 * X[:, 0].astype(float)
    ensemble = quick_fit(MLP, X, values, method="kfold", out=tmp_path)
    folds = deal_folds(TensorRows(torch.tensor(X), torch.tensor(values)), Regression(), 5, generator(0, "kfold"))
    np.testing.assert_allclose(
        ensemble.out_of_fold, ensemble.predict_members(X)[folds, range(300), 0], atol=1e-4, rtol=0
    )
    assert ensemble.metrics["validation"]["rmse"] == pytest.approx(
        np.square(ensemble.out_of_fold - values).mean() ** 0.5
    )
    np.testing.assert_array_equal(
        read_tensors(tmp_path / "outputs.safetensors")[0]["out_of_fold"], ensemble.out_of_fold
    )


def test_a_holdout_answers_for_its_rows_alone():
    ensemble = quick_fit(MLP, X, Y, validation=0.2, test=0.1)
    answered = ~np.isnan(ensemble.out_of_fold[:, 0])
    assert (ensemble.out_of_fold.shape, answered.sum()) == ((300, 3), 54)
    np.testing.assert_allclose(ensemble.out_of_fold[answered], ensemble.predict_proba(X[answered]), atol=1e-5)
    assert np.isnan(quick_fit(MLP, X, Y, validation_data=(X_NEW, Y_NEW)).out_of_fold).all()


@pytest.mark.parametrize(("method", "options"), [("kfold", {}), ("bagging", {"validation": 0, "members": 8})])
@pytest.mark.parametrize("aggregator", [None, "greedy", "stacking"])
def test_members_that_memorise_noise_are_found_out_on_300_rows(method, options, aggregator):
    ensemble = quick_fit(
        ["nearest", MLP], X, NOISE, method=method, aggregator=aggregator, catalog=WITH_EXAMPLES, **options
    )
    assert (ensemble.metrics["train_rows"], ensemble.metrics["notes"]) == (300, [])
    assert ensemble.metrics["validation"]["accuracy"] < 0.62
    assert np.abs(ensemble.predict_proba(X_NEW) - 0.5).mean() < 0.1


@pytest.mark.parametrize("aggregator", ["greedy", "stacking"])
def test_fitted_aggregators_favour_the_better_learner_with_all_its_folds(aggregator):
    crossed, crossed_new = (rows[:, 0] * rows[:, 1] > 0 for rows in (X, X_NEW))
    options = {"method": "kfold", "epochs": 15}
    plain, fitted = (
        quick_fit([{"name": "mlp", "hidden": []}, MLP], X, crossed, aggregator=own, calibrate=False, **options)
        for own in (None, aggregator)
    )

    def loss(ensemble):
        return -np.log(ensemble.predict_proba(X_NEW)[range(1000), crossed_new.astype(int)]).mean()

    assert loss(fitted) < 0.7 * loss(plain)
    outputs = torch.tensor(fitted.predict_members(X_NEW))
    torch.testing.assert_close(fitted.answer(outputs), fitted.answer(outputs[[4, 3, 2, 1, 0, 9, 8, 7, 6, 5]]))


class History(Observer):
    def __init__(self):
        self.records = []

    def epoch_ended(self, record):
        self.records.append(record["validation"])


@pytest.mark.parametrize("keep", ["last", "best"])
def test_the_metric_picks_the_epoch_and_patience_ends_the_stage(keep):
    labels, history = (X[:, 0] + 2 * NOISE > 1), History()
    options = {"metric": "auc", "patience": 3, "keep": keep, "epochs": 60}
    ensemble = quick_fit(MLP, X, labels, method="kfold", observer=history, **options)
    scores = [record["metric"]["auc"] for record in history.records]
    assert len(scores) == np.argmax(scores) + 4 < 60
    assert roc_auc_score(labels, ensemble.out_of_fold[:, 1]) == pytest.approx(max(scores), abs=1e-4)


def test_the_metric_picks_the_blend():
    # The first member is nearly always right and now and then far off; the second is always a little off.
    truth = np.random.default_rng(0).normal(size=400)
    rows = np.stack([truth + 8 * (np.arange(400) % 20 == 0), truth + 0.7], 1)
    members = [nn.Linear(2, 1, bias=False) for _ in range(2)]
    for member, weight in zip(members, torch.eye(2), strict=True):
        member.weight.data = weight[None]
    first = {
        metric: ensemblekit.combine(members, rows, truth, aggregator="greedy", metric=metric).aggregator.weights[0]
        for metric in ("mae", "rmse")
    }
    assert first["mae"] > 0.9
    assert first["rmse"] < 0.2


def test_a_metric_of_decisions_gets_its_threshold():
    x, _ = vectors(4000)
    rare = x[:, 0] + 1.5 * np.random.default_rng(2).normal(size=4000) > 3
    options = {"method": "kfold", "epochs": 3, "test_data": (x[2000:], rare[2000:])}
    plain, tuned = (
        quick_fit({"name": "mlp", "hidden": []}, x[:2000], rare[:2000], metric=own, **options)
        for own in ("nll", "macro_f1")
    )
    found = f1_score(rare[2000:], tuned.predict(x[2000:]), average="macro")
    assert found == pytest.approx(tuned.metrics["test"]["macro_f1"])
    assert found > plain.metrics["test"]["macro_f1"] + 0.05
    assert tuned.predict_proba(x)[:, 1].mean() == pytest.approx(rare.mean(), abs=0.02)


@pytest.mark.parametrize(
    ("metric", "reason"), [("rmse", "does not measure 3 classes"), ("per_class_accuracy", "not one number")]
)
def test_a_metric_that_cannot_choose_is_refused(metric, reason):
    with pytest.raises(UsageError, match=reason):
        quick_fit(MLP, X, Y, metric=metric)


def test_boosting_in_progress_is_validated_by_its_sum():
    job, state = trained(tables({"name": "gradient_boosting", "members": 3}, train={"epochs": 1}))
    rows = job.splits.validation
    outputs = torch.cat(list(job.ensemble.stream_rows(rows)), 1)
    wanted = functional.cross_entropy(outputs[:2].sum(0), rows.targets).item()
    assert state.history[1]["validation"]["loss"] == pytest.approx(wanted, abs=1e-6)
    assert list(job.ensemble.uncertainty(pictures(3)[0])) == ["entropy"]
    with pytest.raises(UsageError, match="each give probabilities"):
        Cascade(job.ensemble, 0.9)


def test_validation_rows_that_folds_leave_unused_are_noted():
    x, y = vectors(100)
    notes = [quick_fit("mlp", x, y, method="kfold", epochs=1, validation=own).metrics["notes"] for own in (0, 0.2)]
    assert [any("20 validation rows are neither" in note for note in own) for own in notes] == [False, True]
