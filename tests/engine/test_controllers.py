import numpy as np
import pytest
import torch

from ensemblekit import Controller, Copy, EpochFigures, Restart, ScaleRate, Stop, component
from ensemblekit.builtin.controllers import Plateau
from ensemblekit.model.builder import fresh_weights
from helpers import custom, make_job, picture_arrays, same, tables, trained, weights

TASK = {"objectives": ["task"]}


def run_script(actions, epochs=3, train=None):
    """Gives the job, the engine's state, and the members' weights after each epoch."""
    seen = []

    @component
    class Script(Controller):
        name = "script"

        def after_epoch(self, figures, state):
            seen.append([weights(member) for member in figures.members])
            return actions.get(figures.epoch, [])

    method = custom(TASK, epochs=epochs, controllers=[Script()])
    return *trained(tables(method, train=train), picture_arrays(400)), seen


def test_copy_and_restart():
    job, state, seen = run_script({3: [Copy(0, 1), Restart(0)]})
    first, second = map(weights, job.ensemble.members)
    assert same(second, seen[2][0])
    assert not same(first, seen[2][0])
    assert not same(first, weights(make_job(tables()).ensemble.members[0]))
    assert state.history[2]["actions"][0] == {"action": "Copy", "source": 0, "target": 1}


def test_a_stopped_member_keeps_its_weights_and_the_last_stop_ends_the_stage():
    job, state, seen = run_script({1: [Stop(0)], 2: [Stop(1)]})
    assert len(state.history) == 2
    assert same(weights(job.ensemble.members[0]), seen[0][0])
    assert same(weights(job.ensemble.members[1]), seen[1][1])


def test_the_rate_can_be_scaled():
    _, _, seen = run_script({1: [ScaleRate(0.0)], 2: [ScaleRate(1.0)]})
    assert same(seen[0][0], seen[1][0])
    assert not same(seen[1][0], seen[2][0])


@pytest.mark.parametrize("keep", ["best", "best_per_member"])
def test_the_best_epoch_outlasts_a_worse_one(keep):
    wreck = {2: [Restart(0), Restart(1), ScaleRate(0.0)]}
    job, state, seen = run_script(wreck, train={"keep": keep, "validation": 0.3})
    assert state.history[2]["validation"]["loss"] > state.history[1]["validation"]["loss"]
    assert same(weights(job.ensemble.members[0]), seen[1][0])


def test_a_small_validation_set_chooses_nothing():
    job, state, seen = run_script({2: [Restart(0), ScaleRate(0.0)]}, train={"keep": "best"})
    assert same(weights(job.ensemble.members[0]), seen[2][0])
    assert job.ensemble.temperature == 1
    assert "40 validation rows are too few to choose an epoch, so the last is kept." in state.notes


@pytest.mark.parametrize("stack", [True, False])
def test_a_moving_average_is_validated_and_kept_while_training_goes_on_from_the_last_weights(stack):
    settings = {"epochs": 4, "batch_size": 1000, "stack": stack}
    _, plain, seen = run_script({}, 4, settings)
    job, state, shown = run_script({}, 4, settings | {"controllers": [{"name": "ema", "decay": 0.2}]})
    average = seen[0][1]
    for step in range(1, 4):
        decay = min(0.2, (1 + step) / (10 + step))
        average = {name: decay * own + (1 - decay) * seen[step][1][name] for name, own in average.items()}
        torch.testing.assert_close(shown[step][1], average)
    torch.testing.assert_close(weights(job.ensemble.members[1]), average)
    assert [record["losses"] for record in state.history] == [record["losses"] for record in plain.history]
    assert state.history[-1]["validation"]["loss"] != plain.history[-1]["validation"]["loss"]


def test_a_restarted_member_starts_a_new_average():
    job, _, seen = run_script({2: [Restart(0), ScaleRate(0.0)]}, train={"controllers": ["ema"]})
    torch.testing.assert_close(weights(job.ensemble.members[0]), fresh_weights(job.ensemble, 0, 0, "restart", 0, 1))
    assert not same(seen[1][0], seen[2][0])


def test_the_rate_falls_on_a_plateau_and_not_before():
    controller, state = Plateau(factor=0.5, patience=2).controller, {}
    actions = [
        controller.after_epoch(
            EpochFigures(epoch=epoch, epochs=9, losses={"task": loss}, member_losses={}, validation=None, members=[]),
            state,
        )
        for epoch, loss in enumerate([5, 4, 4, 3, 3.5, 3.2, 3.1, 3.3, 2], 1)
    ]
    assert actions == [[], [], [], [], [], [ScaleRate(0.5)], [], [ScaleRate(0.25)], []]
    arrays = picture_arrays()
    arrays["y_train"] = np.random.default_rng(0).permutation(arrays["y_train"])
    _, state = trained(tables(train={"schedule": "plateau", "epochs": 8}), arrays)
    assert state.history[-1]["rate"] < state.history[0]["rate"] == 0.02
