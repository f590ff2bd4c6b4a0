import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from ensemblekit import Controller, UsageError, component, evolve
from ensemblekit.recipe.loading import load_recipe
from ensemblekit.recipe.options import to_table
from helpers import CATALOG, batches_of_stage, make_job, picture_arrays, same, tables, train_job, trained, weights

METHODS = [name for name, plugin, _ in CATALOG.registries["method"].claims() if plugin == "classic"]
ONE_STEP = {"epochs": 1, "batch_size": 1000, "optimizer": {"name": "sgd", "lr": 1.0}}
ARRAYS = picture_arrays()


@pytest.mark.parametrize("name", METHODS)
def test_each_method_has_a_recipe_that_learns(name):
    small = {
        "learner": "soft_tree" if name == "neural_forest" else {"name": "mlp", "hidden": [16], "dropout": 0.3},
        "train.optimizer": {"name": "adam", "lr": 0.03},
    }
    job, _ = trained(to_table(load_recipe(name, CATALOG, overrides=small)))
    assert (job.ensemble.predict(ARRAYS["x_test"]) == ARRAYS["y_test"]).mean() > 0.9
    members = job.ensemble.predict_members(ARRAYS["x_test"])
    assert not any(np.array_equal(first, second) for n, first in enumerate(members) for second in members[:n])
    # One good member would carry the ensemble. Boosting's later members only correct the first.
    whole = members[:1] if name.endswith("boosting") else members
    assert (whole.argmax(-1) == ARRAYS["y_test"]).mean(1).min() > 0.8


def assert_one_step_descends(method, loss_of, stage=0):
    """`loss_of` gets the members as they were before that stage, and its batch."""
    job = make_job(tables(method, train=ONE_STEP))
    before = copy.deepcopy(job.ensemble.members)
    train_job(job)
    before[0] = job.ensemble.members[0] if stage else before[0]
    (inputs,), (targets,), *_ = next(batches_of_stage(job, stage).epoch(0))
    gradients = torch.autograd.grad(loss_of(before, inputs, targets), list(before[1].parameters()))
    wanted = [weight - gradient for weight, gradient in zip(before[1].parameters(), gradients, strict=True)]
    torch.testing.assert_close(list(job.ensemble.members[1].parameters()), wanted)


def test_fusion_descends_the_loss_of_the_mean():
    assert_one_step_descends(
        {"name": "fusion", "members": 2}, lambda m, x, y: 2 * cross_entropy((m[0](x) + m[1](x)) / 2, y)
    )


def test_boosting_corrects_the_trained_sum():
    method = {"name": "gradient_boosting", "members": 2}
    assert_one_step_descends(method, lambda m, x, y: cross_entropy(m[0](x) + m[1](x), y), stage=1)


def test_adversarial_training_nudges_against_each_member_itself():
    def loss(members, inputs, targets):
        (gradient,) = torch.autograd.grad(cross_entropy(members[1](inputs.requires_grad_()), targets), inputs)
        return sum(cross_entropy(members[1](x), targets) for x in (inputs, inputs + 0.5 * gradient.sign())) / 2

    assert_one_step_descends({"name": "adversarial", "members": 2, "epsilon": 0.5}, loss)


def test_each_bag_is_a_lasting_sample_of_its_own():
    job = make_job(tables("bagging", train={"validation": 0}), picture_arrays(1000))
    batches = batches_of_stage(job, 0)

    def bags(epoch):
        rows = torch.cat([batch.inputs for batch in batches.epoch(epoch)], 1).flatten(2)
        return [bag.unique(dim=0) for bag in rows]

    assert [len(bag) / 1000 for bag in bags(0)] == pytest.approx([0.632] * 5, abs=0.04)
    assert all(map(torch.equal, bags(0), bags(1)))
    assert not torch.equal(*bags(0)[:2])


def test_with_its_own_order_each_member_still_sees_every_row_once():
    job = make_job(tables({"name": "deep", "members": 2, "own_order": True}, train={"validation": 0}))
    first, second = torch.cat([batch.inputs for batch in batches_of_stage(job, 0).epoch(0)], 1).flatten(2)
    assert not torch.equal(first, second)
    assert len(first) == len(first.unique(dim=0)) == len(torch.cat([first, second]).unique(dim=0)) == 240


def trajectory(recipe):
    """The job and state, and the first stage's member 0 after each epoch."""
    seen = []

    @component
    class Watch(Controller):
        name = "watch"

        def after_epoch(self, figures, state):
            seen.append(weights(figures.members[0]))
            return []

    job = make_job(recipe)
    first, *rest = job.plan.stages
    job = evolve(job, plan=evolve(job.plan, stages=(evolve(first, controllers=(Watch(), *first.controllers)), *rest)))
    return job, train_job(job), seen


@pytest.mark.parametrize(("method", "epochs"), [("snapshot", [3, 2, 2]), ("fast_geometric", [5, 1, 1])])
def test_cycles_share_the_epochs_and_hand_their_weights_on(method, epochs):
    job, state = trained(tables({"name": method, "members": 3}, train={"epochs": 7}))
    assert [job.plan.epochs_of(stage) for stage in job.plan.stages[:3]] == epochs
    first_epochs = [record["losses"]["task"]["task"] for record in state.history if record["epoch"] == 1]
    assert max(first_epochs[1:]) < first_epochs[0] / 5


def test_checkpoints_are_the_last_epoch_and_the_best_others():
    noisy = {"epochs": 8, "schedule": "constant", "optimizer": {"name": "adam", "lr": 0.5}}
    job, state, seen = trajectory(tables({"name": "checkpoint", "members": 3}, train=noisy))
    losses = [record["validation"]["member_losses"][0] for record in state.history]
    epochs = [next(n for n, kept in enumerate(seen) if same(kept, weights(member))) for member in job.ensemble.members]
    assert epochs[0] == 7
    assert sorted(losses[epoch] for epoch in epochs[1:]) == sorted(losses[:7])[:2]


@pytest.mark.parametrize("epochs", [8, 9, 20])
def test_auto_ensemble_takes_each_member_at_the_lowest_rate(epochs):
    job, state, seen = trajectory(tables("auto_ensemble", train={"epochs": epochs}))
    for member in job.ensemble.members:
        epoch = next(n for n, kept in enumerate(seen) if same(kept, weights(member)))
        assert state.history[epoch]["rate"] == pytest.approx(0.02 * 0.02)


def test_auto_ensemble_climbs_longer_for_more_diversity():
    def epochs_at_the_top(diversity):
        _, state = trained(tables({"name": "auto_ensemble", "diversity": diversity}, train={"epochs": 20}))
        return sum(record["rate"] == 0.02 for record in state.history)

    assert epochs_at_the_top(1000) > epochs_at_the_top(0.001) == 1


def test_too_few_epochs_are_refused():
    with pytest.raises(UsageError, match=r"train\.epochs of at least 5"):
        make_job(tables("snapshot"))
