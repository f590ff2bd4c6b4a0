import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.datasets import load_digits
from torch.nn import functional

import ensemblekit
from ensemblekit import UsageError
from ensemblekit.recipe.loading import load_recipe
from ensemblekit_endc import ChainLearner
from ensemblekit_endc.figures import roc_curve
from helpers import make_job, picture_arrays, train_job

DIGITS = load_digits()
IMAGES, LABELS = (DIGITS.images * 15).astype(np.uint8), DIGITS.target


def fit(x, y, learner="chain", method="endc", **options):
    """The ensemble's figures on every fourth row, after training on the others."""
    test = np.arange(len(x)) % 4 == 0
    ensemble = ensemblekit.fit(
        learner, x[~test], y[~test], method=method, test_data=(x[test], y[test]), device="cpu", **options
    )
    return ensemble.metrics["test"]


def resized(height, width):
    return functional.interpolate(torch.tensor(IMAGES)[:, None], (height, width), mode="bilinear")[:, 0].numpy()


def letters():
    """26 classes: the digits, their negatives, and six of them on their side."""
    few = LABELS < 6
    images = np.concatenate([IMAGES, 255 - IMAGES, IMAGES[few].transpose(0, 2, 1)])
    return images, np.concatenate([LABELS, LABELS + 10, LABELS[few] + 20])


def rare_zeros():
    images, labels = np.tile(IMAGES, (3, 1, 1)), np.tile(LABELS, 3)
    kept = (labels != 0) | (np.cumsum(labels == 0) <= 49)
    return images[kept], labels[kept]


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: (IMAGES, LABELS), id="8x8"),
        pytest.param(lambda: (255 - IMAGES, LABELS), id="inverted"),
        pytest.param(lambda: (resized(12, 21), LABELS), id="not square"),
        pytest.param(lambda: (resized(64, 64)[LABELS < 2], LABELS[LABELS < 2]), id="64x64, 2 classes"),
        pytest.param(letters, id="26 classes"),
        pytest.param(rare_zeros, id="a class with 1% of the rows"),
        pytest.param(lambda: (DIGITS.data, LABELS), id="flat rows"),
    ],
)
def test_the_defaults_work_untuned(make):
    figures = fit(*make())
    assert figures["accuracy"] > 0.8
    assert min(member["auc"] for member in figures["members"]) > 0.8


@pytest.mark.parametrize(("decomposition", "members"), [("one_vs_one", 6), ("output_codes", 3)])
def test_other_decompositions(decomposition, members):
    figures = fit(IMAGES[LABELS < 4], LABELS[LABELS < 4], decomposition=decomposition)
    assert len(figures["members"]) == members
    assert figures["accuracy"] > 0.85


def test_any_learner_can_take_the_chains_place():
    assert fit(IMAGES, LABELS, learner={"name": "mlp", "hidden": [8]}, epochs=5)["accuracy"] > 0.8


def test_the_joint_stage_improves_on_the_chains_alone():
    alone, joint = (fit(IMAGES, LABELS, method={"name": "endc", "joint_epochs": n}, epochs=4) for n in (0, 15))
    assert joint["nll"] < 0.7 * alone["nll"]


def make_digits_job(method, **options):
    recipe = {"data": "fashion_mnist_mini", "learner": "chain", "method": {"name": "endc", **method}, "train": options}
    return make_job(recipe, {"x_train": IMAGES, "y_train": LABELS})


@pytest.mark.parametrize("restart", [True, False])
def test_a_dead_chain_is_restarted_and_then_learns(restart):
    job = make_digits_job({"restart": restart, "leak": 0.0}, epochs=10)
    job.ensemble.members[3].layers[0].bias.data.fill_(-1000)
    history = train_job(job).history
    auc = metrics.roc_auc_score(LABELS == 3, job.ensemble.predict_members(IMAGES)[3, :, 0])
    assert ({"action": "Restart", "member": 3} in history[0].get("actions", [])) == restart
    assert auc > 0.9 if restart else auc == 0.5


def test_each_chain_ends_with_its_own_best_epoch_and_stops_by_its_own_patience():
    job = make_digits_job({"patience": 1}, epochs=30, schedule="constant")
    history = train_job(job).history
    stops = {a["member"]: r["epoch"] for r in history for a in r.get("actions", []) if a["action"] == "Stop"}
    assert len(stops) == 10
    assert len(set(stops.values())) > 1
    assert len(history) == max(stops.values())

    rows, members = job.splits.validation, torch.arange(10)
    signs = job.ensemble.decoder.member_targets(rows.targets[None], members)
    kept = job.plan.loss.build(job.plan.coding)(
        torch.cat(list(job.ensemble.stream_rows(rows)), 1), signs, members
    ).mean(1)
    best = [min(r["validation"]["member_losses"][member] for r in history[: stops[member]]) for member in range(10)]
    assert kept.tolist() == pytest.approx(best)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decomposition": "none"}, "needs a decomposition"),
        ({"batch_size": 1}, "at least 2"),
        ({"loss": {"name": "endc", "rest_weight": [1, 2]}}, "2 values for 10 members"),
        ({"learner": ChainLearner(layers=("conv",))}, "End them with"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        fit(IMAGES, LABELS, **options)


def test_the_mini_recipe_passes_the_papers_accuracy_and_reports_each_chain(tmp_path):
    result = ensemblekit.run("endc_mini", out=tmp_path / "run", device="cpu")
    assert result.metrics["parameters"] == 1300
    assert result.metrics["test"]["accuracy"] > 0.8039
    report = (result.folder / "report.html").read_text()
    assert "ROC curves" in report
    assert "outputs (the ten weakest" in report


@pytest.mark.parametrize(
    ("name", "shape", "budget"),
    [("mnist", (1, 28, 28), 1300), ("fashion_mnist", (1, 28, 28), 1300), ("cifar10", (3, 32, 32), 4930)],
)
@pytest.mark.parametrize("kind", ["", "_best"])
def test_the_recipes_keep_to_the_papers_size(catalog, name, shape, budget, kind):
    recipe = load_recipe(f"endc_{name}{kind}", catalog)
    job = make_job(f"endc_{name}{kind}", picture_arrays(classes=10, shape=shape[::-1]))
    assert 0.8 * budget < sum(p.numel() for p in job.ensemble.parameters()) <= budget
    assert not recipe.aggregator.learned
    if not kind:
        assert (recipe.learner[0], recipe.method.joint_epochs) == (ChainLearner(), 0)
        assert recipe.train.epochs < 5


def test_roc_curves_are_scikit_learns():
    random = np.random.default_rng(0)
    own, rest = random.integers(2, 12, 30), random.integers(0, 8, 50)
    expected = metrics.roc_curve([1] * 30 + [0] * 50, [*own, *rest], drop_intermediate=False)[:2]
    np.testing.assert_allclose(roc_curve(torch.tensor(own), torch.tensor(rest)), expected, atol=1e-6)
