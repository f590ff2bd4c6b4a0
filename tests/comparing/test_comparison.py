import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import ensemblekit
from ensemblekit.runs.compare.statistics import estimate
from helpers import picture_arrays, tables


@pytest.fixture
def hard_npz(tmp_path):
    np.savez(tmp_path / "hard.npz", **picture_arrays(shape=(2, 2)))
    return tmp_path / "hard.npz"


def test_differences_are_paired_and_judged_by_their_interval(hard_npz, tmp_path):
    untrained = tables(train={"optimizer": {"name": "sgd", "lr": 1e-9}})
    recipes = {"first": tables(), "same": tables(), "untrained": untrained}
    comparison = ensemblekit.compare(recipes, seeds=4, data=hard_npz, out=tmp_path / "out")
    same, worse = comparison.verdicts()
    assert same.endswith("no difference was shown.")
    assert worse.endswith("; worse.")

    def accuracies(label):
        files = sorted(tmp_path.glob(f"out/{label}-*/seed*/metrics.json"))
        return [json.loads(path.read_text())["test"]["accuracy"] for path in files]

    wanted = stats.ttest_rel(accuracies("untrained"), accuracies("first")).confidence_interval()
    row = list(csv.DictReader((tmp_path / "out/compare.csv").read_text().splitlines()))[2]
    assert [float(row[f"accuracy_difference_{end}"]) for end in ("low", "high")] == pytest.approx(
        list(wanted), rel=1e-5
    )
    assert (tmp_path / "out/compare.png").read_bytes().startswith(b"\x89PNG")


def test_a_sweep_over_folds_skips_finished_runs_but_not_changed_data(cli, hard_npz):
    command = ["compare", "deep", "--data", hard_npz, "--set", "learner=mlp", "--set", "train.epochs=1"]
    command += ["--sweep", "method.members=1,2", "--seeds", "1", "--folds", "2"]
    first = cli(*command).stdout
    assert "deep method.members=2 against deep method.members=1" in first
    assert "done before" not in first
    assert len(list(Path("runs/compare").glob("*/seed0-fold?/metrics.json"))) == 4
    assert cli(*command).stdout.count("done before") == 4
    np.savez(hard_npz, **picture_arrays(shape=(2, 3)))
    assert "done before" not in cli(*command).stdout


def test_recipes_with_other_test_rows_are_refused_before_training(hard_npz, tmp_path):
    with pytest.raises(ensemblekit.UsageError, match="cannot be paired"):
        ensemblekit.compare([tables(), tables(train={"folds": 2})], data=hard_npz, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_any_registered_metric_decides_in_its_own_direction(hard_npz, tmp_path, catalog):
    @ensemblekit.component
    class Doubt(ensemblekit.Metric):
        """The mean probability of the wrong classes."""

        name = "doubt"
        higher_is_better = False

        def build(self):
            return lambda answers, targets: 1 - answers.gather(1, targets[:, None]).mean()

    catalog.register(Doubt)
    recipes = {"untrained": tables(train={"optimizer": {"name": "sgd", "lr": 1e-9}}), "trained": tables()}
    options = {"seeds": 3, "data": hard_npz, "out": tmp_path, "catalog": catalog}
    (verdict,) = ensemblekit.compare(recipes, metric="doubt", **options).verdicts()

    def mean_doubt(label):
        files = tmp_path.glob(f"{label}-*/seed*/metrics.json")
        return np.mean([json.loads(path.read_text())["test"]["doubt"] for path in files])

    assert verdict.startswith(f"trained against untrained: {mean_doubt('trained') - mean_doubt('untrained'):.4g} ± ")
    assert verdict.endswith(" doubt; better.")
    row = list(csv.DictReader((tmp_path / "compare.csv").read_text().splitlines()))[1]
    assert float(row["doubt"]) == pytest.approx(mean_doubt("trained"), rel=1e-5)


@pytest.mark.parametrize(
    ("metric", "cause"),
    [("breir", "no metric called 'breir'"), ("rmse", "does not measure"), ("per_class_accuracy", "not one number")],
)
def test_a_metric_that_cannot_decide_is_refused_before_training(metric, cause, cli, hard_npz):
    result = cli("compare", "deep", "--data", hard_npz, "--set", "learner=mlp", "--metric", metric)
    assert (result.exit_code, cause in result.output, Path("runs").exists()) == (2, True, False), result.output


def test_folds_widen_the_interval_for_their_shared_rows():
    found = estimate([[0.0, 2.0], [2.0, 2.0], [3.0, 3.0]])
    assert found == pytest.approx((2.0, stats.t.ppf(0.975, 2) * (1 / 3 + 1 / 2) ** 0.5))
    assert not estimate([[5.0]]).differs_from_zero


def test_seeds_that_tie_show_no_difference():
    assert not estimate([[0.58 - 0.5, 0.7 - 0.62]]).differs_from_zero
