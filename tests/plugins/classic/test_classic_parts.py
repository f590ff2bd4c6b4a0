import itertools
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import cross_entropy, kl_div

from ensemblekit import Coding, Criterion, Multiclass, Regression
from ensemblekit_classic.aggregators import Greedy, Stacking
from ensemblekit_classic.diversity import Cka, MutualLearning, NegativeCorrelation

CODING = Coding(task=Multiclass(classes=(0, 1, 2, 3)), members=3)


def step_of(outputs):
    return SimpleNamespace(outputs=outputs, coding=CODING, mean=lambda values: values.mean(1))


def fit_to(module, task, outputs, targets):
    module.fit(outputs, targets, Criterion(targets=targets, row_losses=task.losses))


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def assert_same_loss(fast, slow, inputs):
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), inputs) for loss in (fast, slow)))


def test_negative_correlation_is_liu_and_yaos_penalty():
    outputs = randn(3, 6, 4).requires_grad_()
    offsets = outputs.softmax(2) - outputs.softmax(2).mean(0)
    slow = torch.stack([sum(offsets[i] * offsets[j] for j in range(3) if j != i).sum(1).mean() for i in range(3)])
    assert_same_loss(NegativeCorrelation().build()(step_of(outputs)), slow, outputs)


def test_mutual_learning_is_the_mean_divergence_from_each_other_member():
    outputs = randn(3, 6, 4).requires_grad_()
    logs = (outputs / 2).log_softmax(2)

    def divergence(i, j):
        return kl_div(logs[i], logs[j].detach(), reduction="batchmean", log_target=True)

    slow = torch.stack([4 * sum(divergence(i, j) for j in range(3) if j != i) / 2 for i in range(3)])
    assert_same_loss(MutualLearning(temperature=2).build()(step_of(outputs)), slow, outputs)


def test_cka_is_the_mean_alignment_of_each_pair():
    features = randn(3, 10, 5, 2, 2).requires_grad_()
    centred = [member.mean((2, 3)) - member.mean((0, 2, 3)) for member in features]
    pairs = itertools.combinations(centred, 2)
    slow = sum((x.T @ y).norm() ** 2 / (x.T @ x).norm() / (y.T @ y).norm() for x, y in pairs) / 3
    assert_same_loss(Cka().build()(SimpleNamespace(features=lambda _: [list(features)])), slow, features)


def two_good_members_and_a_bad_one(seed):
    targets = torch.arange(600) % 4
    outputs = randn(3, 600, 4, seed=seed)
    outputs[:2] += 1.5 * torch.eye(4)[targets]
    outputs[2] *= 4
    return outputs, targets


@pytest.mark.parametrize("aggregator", [Greedy(), Stacking()], ids=lambda a: a.name)
def test_fitting_sets_a_bad_member_aside(aggregator):
    module, (outputs, targets) = aggregator.build(CODING), two_good_members_and_a_bad_one(1)
    before = cross_entropy(module(outputs), targets)
    fit_to(module, CODING.task, *two_good_members_and_a_bad_one(0))
    assert cross_entropy(module(outputs), targets) < min(
        0.9 * before, 1.2 * cross_entropy(outputs[:2].mean(0), targets)
    )
    assert not module(outputs.requires_grad_()).requires_grad


@pytest.mark.parametrize("aggregator", [Greedy(), Stacking()], ids=lambda a: a.name)
def test_fitting_finds_the_mixture_behind_regression_targets(aggregator):
    module, outputs = aggregator.build(Coding(task=Regression(), members=3)), randn(3, 300, 1)
    targets = (0.8 * outputs[0] + 0.2 * outputs[2])[:, 0]
    fit_to(module, Regression(), outputs, targets)
    torch.testing.assert_close(module(outputs)[:, 0], targets, atol=0.02, rtol=0)
