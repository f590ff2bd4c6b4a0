"""The recipes for tables, from the command line and from Python."""

import csv
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, RidgeClassifier

import ensemblekit
from ensemblekit import UsageError
from ensemblekit.runs.folder import RunFolder
from ensemblekit.runs.inference import view_of
from ensemblekit.testing import check_component
from ensemblekit_tables.learners import LightGbm, TableMlp, TabM
from ensemblekit_tables.method import Portfolio
from ensemblekit_tables.plots import counts_by_class
from pretend_device import pretend_device

NETWORK = {"name": "table_mlp", "hidden": [16], "bins": 8}
TREES = {"name": "lightgbm", "rounds": 40, "learning_rate": 0.3, "tree_share": 1.0}
QUICK = {"learner": [NETWORK, TREES], "method.folds": 2, "train.epochs": 6}


def sales(rows=600, seed=0):
    """`churn` follows from `spend` and `region`, and `price` from `spend`."""
    draw = np.random.default_rng(seed)
    spend, region = draw.uniform(0, 4000, rows).round(2), draw.choice(["NA", "None", "Zürich, CH"], rows)
    columns = {"Id": np.arange(rows) + 1000 * seed, "region": region, "spend": spend, "noise": draw.normal(size=rows)}
    return pd.DataFrame(columns | {"churn": np.where((spend > 2800) != (region == "NA"), "yes", "no")})


def quick(frame, out, target="churn", **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return ensemblekit.run("table", data=frame, overrides=QUICK | {"data.target": target} | changes, out=out)


def fit_with(learner, x, y, **options):
    recipe = {"data": "in_memory", "learner": learner, "method": {"name": "portfolio", "folds": 2}}
    return ensemblekit.fit(recipe, x, y, **{"epochs": 10, "optimizer": {"name": "adam", "lr": 0.02}, **options})


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("churn")
    sales().to_csv(folder / "sales.csv", index=False)
    return quick(folder / "sales.csv", folder / "run")


def test_a_submission_has_the_kept_columns_and_a_probability_for_each_class(cli, churn):
    new = sales(50, seed=1)
    new.loc[3, ["region", "spend", "noise"]] = None
    new[["spend", "noise", "Id", "region"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    result = cli("predict", churn.folder, "new.csv", "--keep", "Id", "--probabilities")
    written = pd.DataFrame(csv.DictReader(result.stdout.splitlines()))
    assert list(written) == ["Id", "prediction", "confidence", "probability:no", "probability:yes"]
    assert written["Id"].astype(int).tolist() == new["Id"].tolist()
    assert (written["prediction"] == new["churn"]).mean() > 0.9
    np.testing.assert_allclose(written["probability:yes"].astype(float), churn.ensemble.predict_proba(new)[:, 1], 1e-4)
    assert "no column 'ID'. Did you mean 'Id'" in cli("predict", churn.folder, "new.csv", "--keep", "ID").stderr

    new.assign(region="Mars").to_csv("new.csv", index=False)
    warning = "warning: new.csv: the column 'region' has none of the categories of training.\n"
    assert cli("predict", churn.folder, "new.csv").stderr == warning


def test_check_lists_the_columns(cli, churn):
    output = cli("check", "table", "--data", churn.folder.parent / "sales.csv", "--set", "data.target=churn").stdout
    assert "column spend: numbers" in output
    assert "column Id: left out: it numbers the rows" in output


def test_evaluate_gives_the_runs_figures_and_leaves_out_rows_that_trained(churn):
    for data in (None, churn.folder.parent / "sales.csv", sales()[::-1]):
        assert ensemblekit.evaluate(churn.folder, data=data)["nll"] == pytest.approx(churn.metrics["test"]["nll"], 1e-3)


def test_the_report_of_classes(churn):
    importance = {column["name"]: column["importance"] for column in churn.metrics["columns"]}
    assert importance["Id"] is None
    assert min(importance["spend"], importance["region"]) > 1 > 0.3 > abs(importance["noise"])
    view = view_of(RunFolder(churn.folder), churn)
    ((name, true, false),) = counts_by_class(view)
    area = torch.trapezoid(*(torch.cat([torch.zeros(1), counts / counts[-1]]) for counts in (true, false)))
    assert (name, area.item()) == ("yes", pytest.approx(churn.metrics["test"]["auc"]))

    page = ensemblekit.report(churn.folder).read_text(encoding="utf-8")
    share = (view.targets == 0).double().mean()
    for words in ("Predicts <b>churn</b>", f"commonest class, no, scores {share:.2%}", "ROC curve", "3 categories"):
        assert words in page
    assert "could not be drawn" not in page


def test_the_report_of_prices_shows_the_worst_row_with_its_line(tmp_path):
    frame = sales().assign(price=lambda own: 30_000.5 + 10 * own["spend"])
    frame.to_csv(tmp_path / "train.csv", index=False)
    frame.loc[7, "price"] = 1_234_567.5
    frame[:50].to_csv(tmp_path / "test.csv", index=False)
    result = quick(tmp_path / "train.csv", tmp_path / "run", "price", data__test=str(tmp_path / "test.csv"))
    assert (result.metrics["train_rows"], result.metrics["test"]["rows"]) == (600, 50)
    page = (result.folder / "report.html").read_text(encoding="utf-8")
    assert "<td>line 9</td><td><b>1,234,568</b>" in page
    assert f"<td>{frame.spend[7]}</td>" in page
    assert "Residuals" in page
    assert "could not be drawn" not in page


def test_networks_and_trees_are_one_onnx_file(tmp_path):
    frame = sales(300).assign(shop=lambda own: "s" + (own["Id"] % 70).astype(str))
    frame.loc[:20, "noise"] = None
    ensemble = quick(frame, tmp_path / "run", train__epochs=1).ensemble
    ensemblekit.export(ensemble, tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"input": next(ensemble.prepare(frame)).numpy()}
    )
    np.testing.assert_allclose(found, ensemble.predict_proba(frame), atol=1e-4)


@pytest.mark.parametrize(
    "part",
    [TableMlp(hidden=(8,), dropout=0.2, bins=4), TabM(hidden=(8,), members=3), LightGbm(rounds=5), Portfolio(folds=2)],
)
def test_the_components_resume_and_load(part):
    check_component(part)


@pytest.mark.parametrize("recipe", ["table", "mlp_table"])
def test_the_recipes_take_a_frame_or_an_array(recipe):
    frame, new = sales(300), sales(100, seed=1)
    ensemble = ensemblekit.fit(recipe, frame, "churn", epochs=10, method={"name": "portfolio", "folds": 2})
    assert (ensemble.predict(new[new.columns[::-1]]) == new["churn"]).mean() > 0.9
    assert ensemble.out_of_fold.shape == (300, 2)
    x = np.random.default_rng(0).normal(size=(80, 2))
    assert ensemblekit.fit(recipe, x, x[:, 0] + 0.5, epochs=1).predict(x).shape == (80,)


@pytest.mark.parametrize("learner", [NETWORK, TREES])
def test_each_of_many_categories_counts(learner):
    shops = np.arange(4000) % 400
    frame = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "noise": np.random.default_rng(0).normal(size=4000)})
    y = np.random.default_rng(1).normal(size=400)[shops]
    assert fit_with(learner, frame, y).metrics["validation"]["r2"] > 0.8


@pytest.mark.parametrize("learner", [NETWORK, TREES, {"name": "tabm", "hidden": [16], "members": 2}])
def test_free_text_and_the_time_between_dates_are_learnt_as_several_labels(learner):
    draw = np.random.default_rng(0)
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(draw.integers(1500, size=600), "D")
    days = draw.integers(1, 10, 600)
    words = draw.choice(["late", *"abcdefghijklmnopqrs"], (600, 8))
    frame = pd.DataFrame({"start": start, "end": start + pd.to_timedelta(days, "D"), "remark": map(" ".join, words)})
    y = pd.DataFrame({"long": days > 5, "late": (words == "late").any(1)})
    assert fit_with(learner, frame, y, epochs=20).metrics["validation"]["label_accuracy"] > 0.9


def test_trees_follow_the_rows_weights():
    frame = pd.DataFrame({"a": np.resize([0.5, 1.5, 2.5], 300), "y": np.resize([0.5, 10.5], 300)})
    ensemble = fit_with(TREES, frame.assign(w=np.resize([9, 1], 300)), "y", sample_weight="w")
    assert ensemble.predict({"a": [0.5]})[0] == pytest.approx(1.5, abs=0.3)


def test_for_the_mean_absolute_error_trees_give_the_median():
    frame = pd.DataFrame({"a": np.resize([0.5, 1.5], 300), "y": np.resize([0.5, 0.5, 30.5], 300)})
    assert fit_with(TREES, frame, "y", metric="mae").predict({"a": [0.5]})[0] == pytest.approx(0.5, abs=0.1)


def test_an_estimator_takes_a_recipe_with_its_own_settings():
    frame = sales(120)
    estimator = ensemblekit.EnsembleClassifier("mlp_table", members=2).fit(frame[["region", "spend"]], frame["churn"])
    assert len(estimator.ensemble_.models) == 4
    assert estimator.score(frame, frame["churn"]) > 0.85


@pytest.mark.filterwarnings("ignore:.*to a meta parameter")
def test_networks_and_trees_train_and_predict_on_an_accelerator(tmp_path):
    frame = sales(300).assign(shop=lambda own: "s" + (own["Id"] % 70).astype(str))
    learners = [NETWORK | {"dropout": 0.1}, TREES, {"name": "tabm", "hidden": [4], "members": 2}]
    with pretend_device():
        result = quick(frame, tmp_path / "run", learner=learners, train__epochs=1)
        there = ensemblekit.load(result.folder, device="auto").predict_proba(frame)
    assert result.metrics["device"] == "meta"
    np.testing.assert_allclose(there, ensemblekit.load(result.folder).predict_proba(frame), atol=1e-5)


def test_by_time_the_test_rows_are_the_latest(tmp_path):
    days = np.random.default_rng(0).permutation(300)
    frame = sales(300).assign(day=(pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d.%m.%Y"))
    result = quick(frame, tmp_path / "run", data__time="day", learner=TREES)
    assert sorted(days[RunFolder(result.folder).row_numbers("test")]) == list(range(240, 300))


def test_rmsle_trains_on_a_logarithmic_scale(tmp_path):
    x = np.random.default_rng(0).normal(size=600)
    frame = pd.DataFrame({"x": x, "y": np.exp(8 + 2 * x).round()})
    result = quick(frame, tmp_path / "run", "y", train__metric="rmsle")
    assert result.metrics["test"]["rmsle"] < 0.25
    predicted, truth = ensemblekit.load(result.folder).predict(frame), frame["y"].to_numpy()
    assert np.median(predicted / truth) == pytest.approx(1, abs=0.05)
    wanted = np.sqrt(np.nanmean((np.log1p(result.ensemble.out_of_fold) - np.log1p(truth)) ** 2))
    assert result.metrics["validation"]["rmsle"] == pytest.approx(wanted, 1e-4)
    with pytest.raises(UsageError, match="needs targets of 0 or more"):
        quick(frame.assign(y=x), tmp_path / "other", "y", train__metric="rmsle")


def test_combine_takes_models_in_scikit_learns_style(churn, tmp_path):
    def numbers(frame):
        return frame.assign(region=frame["region"] == "NA")[["region", "spend"]]

    train, held, new = (sales(300, seed) for seed in (1, 2, 3))
    forest = RandomForestClassifier(20, random_state=0).fit(numbers(train), train["churn"])
    ridge = RidgeClassifier().fit(numbers(train), train["churn"])
    blend = ensemblekit.combine([ridge, forest], numbers(held), held["churn"], aggregator="greedy")
    assert (blend.predict(numbers(new)) == new["churn"]).mean() > 0.95
    with pytest.raises(UsageError, match="pickle"):
        ensemblekit.combine([forest], numbers(held), held["churn"], out=tmp_path / "run")

    x, prices = held[["spend"]], 10**6 + 3 * held["spend"].round()
    line = LinearRegression().fit(x, prices)
    trees = fit_with(TREES, train[["spend"]], 10**6 + 3 * train["spend"])
    blend = ensemblekit.combine([trees, line], x, prices, aggregator="greedy")
    np.testing.assert_allclose(blend.predict(new[["spend"]]), line.predict(new[["spend"]]), atol=3)


def test_runs_of_format_1_evaluate_and_resume(tmp_path):
    stored = shutil.copytree(Path(__file__).parents[2] / "runs" / "format_1", tmp_path / "stored")
    assert ensemblekit.evaluate(stored / "table")["rmse"] == pytest.approx(1.097765, 1e-5)
    folder = stored / "stopped_table"
    result = ensemblekit.run(folder / "recipe.toml", out=folder, resume=True, device="cpu")
    values = result.ensemble.predict({"a": [5, None], "b": ["v", "w"]})
    np.testing.assert_allclose(values, [1.6433655, 1.8538132], atol=1e-3)
