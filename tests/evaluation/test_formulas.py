import numpy as np
import pytest
import torch
from scipy.stats import binomtest, norm
from sklearn import metrics

from ensemblekit import disagreement
from ensemblekit.builtin.metrics import classification, multilabel, regression, variance
from ensemblekit.contracts.formulas import wilson_interval
from ensemblekit.runs.evaluation.measuring import measure
from ensemblekit.runs.evaluation.remarks import remarks_on_members
from helpers import CATALOG, make_job, picture_arrays, tables

WEIGHTS = [None, np.random.default_rng(0).uniform(0, 3, 200)]


def assert_formulas(module, wanted, *arrays):
    for name, value in wanted.items():
        found = getattr(module, name)(*(torch.tensor(array) for array in arrays if array is not None))
        np.testing.assert_allclose(found, value, err_msg=name)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("seed", range(3))
def test_classification_against_scikit_learn(seed, weights):
    random = np.random.default_rng(seed)
    counts = random.integers(1, 6, size=(200, 4))  # Small counts, so that there are ties.
    probabilities, targets = counts / counts.sum(1, keepdims=True), random.choice(4, 200, p=[0.5, 0.3, 0.1, 0.1])
    predicted, each = probabilities.argmax(1), {"sample_weight": weights}
    wanted = {
        "accuracy": metrics.accuracy_score(targets, predicted, **each),
        "per_class_accuracy": metrics.recall_score(targets, predicted, average=None, **each),
        "balanced_accuracy": metrics.balanced_accuracy_score(targets, predicted, **each),
        "macro_f1": metrics.f1_score(targets, predicted, average="macro", **each),
        "auc": metrics.roc_auc_score(targets, probabilities, multi_class="ovr", **each),
        "nll": metrics.log_loss(targets, probabilities, **each),
        "brier": metrics.brier_score_loss(targets, probabilities, **each),
    }
    assert_formulas(classification, wanted, probabilities, targets, weights)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_several_labels_against_scikit_learn(weights):
    random = np.random.default_rng(0)
    probabilities = random.integers(1, 10, size=(200, 3)) / 10
    targets = (random.random((200, 3)) < probabilities).astype(float)
    chosen, each = probabilities > 0.5, {"sample_weight": weights}
    wanted = {
        "per_label_f1": metrics.f1_score(targets, chosen, average=None, **each),
        "macro_f1": metrics.f1_score(targets, chosen, average="macro", **each),
        "micro_f1": metrics.f1_score(targets, chosen, average="micro", **each),
        "label_accuracy": 1 - metrics.hamming_loss(targets, chosen, **each),
        "exact_match": metrics.accuracy_score(targets, chosen, **each),
        "auc": metrics.roc_auc_score(targets, probabilities, **each),
        "average_precision": metrics.average_precision_score(targets, probabilities, **each),
        "nll": np.mean([metrics.log_loss(targets[:, k], probabilities[:, k], **each) for k in range(3)]),
    }
    assert_formulas(multilabel, wanted, probabilities, targets, weights)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("shape", [(200,), (200, 3)])
def test_regression_against_scikit_learn(shape, weights):
    values, targets = np.random.default_rng(0).normal(size=(2, *shape))
    each = {"sample_weight": weights}
    wanted = {
        "rmse": metrics.mean_squared_error(targets, values, **each) ** 0.5,
        "per_value_rmse": metrics.root_mean_squared_error(targets, values, multioutput="raw_values", **each),
        "mae": metrics.mean_absolute_error(targets, values, **each),
        "r2": metrics.r2_score(targets, values, **each),
    }
    assert_formulas(regression, wanted, values, targets, weights)


def test_predicted_distributions_against_their_definitions():
    random = np.random.default_rng(0)
    means, targets, deviations = *random.normal(size=(2, 20)), random.uniform(0.5, 2, 20)
    low, high = norm.interval(0.9, means, deviations)
    wanted = {
        "nll": -norm.logpdf(targets, means, deviations).mean(),
        "coverage": np.mean((low < targets) & (targets < high)),
    }
    normals = np.stack([means, deviations], 1)
    assert_formulas(variance, wanted, normals, targets)
    grid = np.linspace(-20, 20, 40_001)[:, None]
    integral = np.trapezoid((norm.cdf(grid, means, deviations) - (grid > targets)) ** 2, grid, axis=0)
    assert variance.crps(torch.tensor(normals), torch.tensor(targets)) == pytest.approx(integral.mean(), abs=1e-3)


def test_calibration_error_against_scikit_learns_curve():
    from sklearn.calibration import calibration_curve

    random = torch.Generator().manual_seed(0)
    probabilities = (2 * torch.randn(500, 4, generator=random, dtype=torch.float64)).softmax(1)
    targets = torch.randint(4, (500,), generator=random)
    confidence, predicted = probabilities.max(1)
    right, sure = calibration_curve(predicted == targets, confidence, n_bins=15, strategy="uniform")
    rows = np.histogram(confidence, 15, (0, 1))[0]
    wanted = np.average(abs(right - sure), weights=rows[rows > 0])
    assert classification.ece(probabilities, targets) == pytest.approx(wanted)


@pytest.mark.parametrize(("right", "rows"), [(0, 10), (62, 75), (75, 75)])
def test_the_interval_against_scipy(right, rows):
    wanted = binomtest(right, rows).proportion_ci(method="wilson")
    assert wilson_interval(right / rows, rows) == pytest.approx(list(wanted), abs=1e-6)


def test_disagreement(finished_run):
    assert disagreement(torch.tensor([[0, 1, 2, 3], [0, 1, 2, 0]])).tolist() == [[0, 0.25], [0.25, 0]]
    outputs, targets = torch.randn(2, 50, 3, generator=torch.Generator().manual_seed(0)), torch.arange(50) % 3
    figures = measure(finished_run.ensemble, outputs.split(7, 1), targets, CATALOG).figures
    assert figures["disagreement"] == pytest.approx(disagreement(outputs.argmax(2))[0, 1].item())


def test_a_member_at_chance_is_named():
    members = [{"accuracy": a, "accuracy_interval": wilson_interval(a, 100), "nll": 0.69} for a in (0.9, 0.52)]
    ensemble, targets = make_job(tables(), picture_arrays(classes=2)).ensemble, torch.arange(100) % 2
    (chance,) = remarks_on_members({"members": members}, ensemble, targets)
    assert chance.startswith("Member 1 is not shown to be better than chance")
    assert remarks_on_members({"members": members[:1] * 2}, ensemble, targets) == []


@pytest.mark.parametrize(("nll", "warnings"), [(0.25, 0), (0.325, 1)])
def test_beside_a_rare_class_a_member_is_judged_by_its_probabilities(nll, warnings):
    """Always giving the classes' shares has a log loss of 0.325."""
    member = {"accuracy": 0.9, "accuracy_interval": wilson_interval(0.9, 100), "nll": nll}
    ensemble, targets = make_job(tables(), picture_arrays(classes=2)).ensemble, (torch.arange(100) < 10).long()
    assert len(remarks_on_members({"members": [member]}, ensemble, targets)) == warnings
