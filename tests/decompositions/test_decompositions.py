import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsOneClassifier

from ensemblekit import Aggregator, Coding, Multiclass, UsageError, evolve
from ensemblekit.builtin.aggregators import MajorityVote
from ensemblekit.builtin.decompositions import OneVsAll, OneVsOne, OutputCodes
from helpers import CATALOG, picture_arrays, tables, trained

DECOMPOSITIONS = [OneVsAll(), OneVsOne(), OutputCodes()]


def coding_of(decomposition, classes, boundary=0.0):
    matrix = decomposition.build(classes)
    return Coding(task=Multiclass(classes=tuple(range(classes))), members=len(matrix), matrix=matrix, boundary=boundary)


def aggregators(coding):
    built = [cls() for _, _, cls in CATALOG.of(Aggregator).claims()]
    return [aggregator.build(coding) for aggregator in built if not aggregator.refuses(coding)]


@pytest.mark.parametrize("classes", [2, 3, 4, 7, 26])
@pytest.mark.parametrize("decomposition", DECOMPOSITIONS, ids=lambda d: d.name)
def test_a_classes_own_code_decodes_to_it(decomposition, classes):
    coding = coding_of(decomposition, classes, boundary=10.0)
    assert all({1, -1} <= set(row) for row in coding.matrix)
    outputs = 10.0 + 3.0 * torch.tensor(coding.matrix)[..., None]
    for aggregator in aggregators(coding):
        assert aggregator(outputs).argmax(1).tolist() == list(range(classes))


@pytest.mark.parametrize("size", [1e-2, 1.0, 1e3])
@pytest.mark.parametrize("decomposition", DECOMPOSITIONS, ids=lambda d: d.name)
def test_renaming_classes_changes_no_decision(decomposition, size):
    random = torch.Generator().manual_seed(0)
    coding, order = coding_of(decomposition, 5), torch.randperm(5, generator=random)
    renamed = evolve(coding, matrix=tuple(tuple(row[k] for k in order) for row in coding.matrix))
    outputs = size * torch.randn(coding.members, 200, 1, generator=random)
    for first, second in zip(aggregators(coding), aggregators(renamed), strict=True):
        assert first(outputs).isfinite().all()
        assert torch.equal(first(outputs).argmax(1), order[second(outputs).argmax(1)])


def test_one_vs_one_votes_as_scikit_learn_does():
    random = np.random.default_rng(0)
    inputs, labels = random.normal(size=(300, 8)), random.integers(6, size=300)
    peer = OneVsOneClassifier(LogisticRegression()).fit(inputs, labels)
    # Its positive side is the later class of a pair, and ours the earlier.
    outputs = torch.tensor(np.stack([-pair.decision_function(inputs) for pair in peer.estimators_])).float()[..., None]
    vote = MajorityVote().build(coding_of(OneVsOne(), 6))
    best_two = vote.votes(outputs).topk(2).values
    assert (best_two[:, 0] == best_two[:, 1]).sum() > 0
    np.testing.assert_array_equal(vote(outputs).argmax(1), peer.predict(inputs))


@pytest.mark.parametrize("decomposition", DECOMPOSITIONS, ids=lambda d: d.name)
def test_trained_probabilities_are_calibrated(decomposition):
    arrays = picture_arrays(1200, classes=4, shape=(2, 2))
    job, _ = trained(tables(decomposition=decomposition, train={"validation": 0.4}), arrays)
    probabilities = job.ensemble.predict_proba(arrays["x_train"])
    right = job.ensemble.predict(arrays["x_train"]) == arrays["y_train"]
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)
    np.testing.assert_array_equal(probabilities.argmax(1) == arrays["y_train"], right)
    assert right.mean() > 0.55
    assert probabilities.max(1).mean() == pytest.approx(right.mean(), abs=0.05)


def test_sizes_that_cannot_work_are_refused():
    with pytest.raises(UsageError, match="needs 499,500 members"):
        OneVsOne().build(1000)
    with pytest.raises(UsageError, match="a code each"):
        OutputCodes(members=3).build(10)
