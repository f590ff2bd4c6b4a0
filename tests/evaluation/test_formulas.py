import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn import metrics

from ensemblekit import Coding, Task
from ensemblekit.evaluation import formulas
from ensemblekit.evaluation.remarks import remarks


@pytest.mark.parametrize("seed", range(3))
def test_classification_against_scikit_learn(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(1, 6, size=(200, 4))  # Small counts, so that there are ties.
    probabilities, targets = counts / counts.sum(1, keepdims=True), random.choice(4, 200, p=[0.5, 0.3, 0.1, 0.1])
    predicted = probabilities.argmax(1)
    wanted = {
        "accuracy": metrics.accuracy_score(targets, predicted),
        "per_class_accuracy": metrics.recall_score(targets, predicted, average=None),
        "balanced_accuracy": metrics.balanced_accuracy_score(targets, predicted),
        "macro_f1": metrics.f1_score(targets, predicted, average="macro"),
        "auc": metrics.roc_auc_score(targets, probabilities, multi_class="ovr"),
        "nll": metrics.log_loss(targets, probabilities),
        "brier": metrics.brier_score_loss(targets, probabilities),
    }
    for name, value in wanted.items():
        np.testing.assert_allclose(getattr(formulas, name)(torch.tensor(probabilities), torch.tensor(targets)), value)


def test_regression_against_scikit_learn():
    values, targets = torch.randn(2, 50, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert formulas.rmse(values, targets) == pytest.approx(metrics.root_mean_squared_error(targets, values))
    assert formulas.mae(values, targets) == pytest.approx(metrics.mean_absolute_error(targets, values))
    assert formulas.r2(values, targets) == pytest.approx(metrics.r2_score(targets, values))


def test_calibration_error_against_scikit_learns_curve():
    from sklearn.calibration import calibration_curve

    random = torch.Generator().manual_seed(0)
    probabilities = (2 * torch.randn(500, 4, generator=random, dtype=torch.float64)).softmax(1)
    targets = torch.randint(4, (500,), generator=random)
    confidence, predicted = probabilities.max(1)
    right, sure = calibration_curve(predicted == targets, confidence, n_bins=15)
    rows = np.histogram(confidence, 15, (0, 1))[0]
    assert formulas.ece(probabilities, targets) == pytest.approx(np.average(abs(right - sure), weights=rows[rows > 0]))


@pytest.mark.parametrize(("right", "rows"), [(0, 10), (62, 75), (75, 75)])
def test_the_interval_against_scipy(right, rows):
    wanted = binomtest(right, rows).proportion_ci(method="wilson")
    assert formulas.wilson_interval(right / rows, rows) == pytest.approx(list(wanted), abs=1e-6)


def test_disagreement():
    assert formulas.disagreement(torch.tensor([[0, 1, 2, 3], [0, 1, 2, 0]])).tolist() == [[0, 0.25], [0.25, 0]]


def test_a_member_at_chance_and_an_ensemble_that_does_not_help_are_named():
    members = [{"accuracy": a, "accuracy_interval": formulas.wilson_interval(a, 100)} for a in (0.9, 0.52)]
    coding, targets = Coding(task=Task(classes=(0, 1)), members=2), torch.arange(100) % 2
    chance, no_gain = remarks({"accuracy": 0.88, "members": members}, coding, targets)
    assert chance.startswith("Member 1 is not shown to be better than chance")
    assert "no better than its best member, member 0" in no_gain
    assert remarks({"accuracy": 0.91, "members": members[:1] * 2}, coding, targets) == []
