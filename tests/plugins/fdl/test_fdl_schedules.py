import copy

import pytest
import torch
from torch.nn.functional import cross_entropy, linear, mse_loss

from ensemblekit import RunError
from ensemblekit.recipe.loading import load_recipe
from ensemblekit.recipe.options import to_table
from helpers import CATALOG, batches_of_stage, make_job, picture_arrays, tables, train_job, trained

SGD = {"name": "sgd", "lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 5e-4}


def fdl(train=None, **options):
    settings = {"optimizer": SGD, "schedule": "constant", **(train or {})}
    return tables({"name": "fdl", **options}, {"name": "one_conv", "filters": 4}, settings)


def test_the_paper_schedule_is_the_five_phases_written_out():
    job = make_job(fdl(schedule="paper", difference_lr=0.01))
    pair, head = copy.deepcopy(job.ensemble.members), copy.deepcopy(job.ensemble.aggregator)
    train_job(job)

    def sgd(module, lr, momentum=0.9):
        return torch.optim.SGD(module.parameters(), lr, momentum, weight_decay=5e-4, nesterov=True)

    def descend(optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def losses(inputs, targets):
        return [cross_entropy(member(inputs), targets) for member in pair.train()]

    optimizers = [sgd(pair, 0.05), sgd(pair, 0.05), sgd(pair, 0.05), sgd(pair, 0.01, 0.85), sgd(head, 0.01)]
    for (inputs,), (targets,), *_ in batches_of_stage(job, 0).epoch(0):
        descend(optimizers[0], sum(losses(inputs, targets)))
    for (inputs,), (targets,), *_ in batches_of_stage(job, 1).epoch(0):
        descend(optimizers[1], sum(losses(inputs, targets)))
        descend(optimizers[2], mse_loss(*losses(inputs, targets)))
        losses(inputs, targets)  # The third phase's forward pass moves batch norm's statistics too.
        descend(optimizers[3], -mse_loss(*(member.conv(inputs) for member in pair)))
        logits = torch.cat([member(inputs) for member in pair.eval()], 1).detach()
        descend(optimizers[4], cross_entropy(linear(logits, head.weight, head.bias), targets))
    torch.testing.assert_close(job.ensemble.members.state_dict(), pair.state_dict(), atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(job.ensemble.aggregator.state_dict(), head.state_dict(), atol=1e-4, rtol=1e-3)


def test_at_small_rates_the_fused_step_goes_where_the_phases_go():
    """The batches are large and the rates small, so that neither bound is reached."""

    def movement(**options):
        optimizer = SGD | {"lr": 1e-5, "weight_decay": 0.2}
        settings = {"epochs": 1, "batch_size": 32, "validation": 0, "optimizer": optimizer}
        recipe = fdl(settings, difference_lr=1e-6, **options) | {"learner": {"name": "mlp", "hidden": [32, 32]}}
        job = make_job(recipe, picture_arrays(4800))
        before = torch.cat([parameter.flatten() for parameter in job.ensemble.members.parameters()])
        train_job(job)
        return torch.cat([parameter.flatten() for parameter in job.ensemble.members.parameters()]) - before

    paper, fused, without = movement(schedule="paper"), movement(), movement(strength=0)
    assert (fused - paper).norm() < 0.15 * (without - paper).norm()


@pytest.mark.parametrize("learner", ["one_conv", "mlp"])
def test_a_hundred_times_the_strength_sacrifices_no_member(learner):
    recipe = fdl({"epochs": 8, "schedule": "cosine"}, strength=100, members=3) | {"learner": learner}
    job, _ = trained(recipe)
    arrays = picture_arrays()
    right = job.ensemble.predict_members(arrays["x_test"]).argmax(2) == arrays["y_test"]
    assert right.mean(1).min() > 0.9


def test_under_adam_the_literal_diversity_phases_keep_to_sgd():
    plan = make_job(fdl({"optimizer": {"name": "adamw", "lr": 0.003}}, schedule="paper")).plan
    optimizers = [plan.optimizer_of(phase) for phase in plan.stages[1].phases]
    assert [(o.name, o.lr) for o in optimizers] == [("adamw", 0.003), ("sgd", 0.003), ("sgd", 1e-4), ("sgd", 0.01)]


def test_the_literal_schedule_says_where_it_diverges():
    with pytest.raises(RunError, match="diverged in stage 'fdl', phase 'difference'"):
        trained(fdl({"epochs": 10}, schedule="paper", difference_lr=1.0))


@pytest.mark.parametrize("name", [name for name in CATALOG.recipes if name.startswith("fdl_")])
def test_every_recipe_takes_a_few_steps(name):
    tiny = {
        "train.epochs": 2,
        "train.image_size": None,
        "train.batch_size": 4,
        "train.validation": 0,
        "train.rows": None,
    }

    _, state = trained(to_table(load_recipe(name, CATALOG, overrides=tiny)), picture_arrays(4, shape=(16, 16, 3)))
    assert [record["stage"] for record in state.history] == ["pretrain", "fdl"]
    assert "ensemble" in state.history[1]["losses"]["head"]
