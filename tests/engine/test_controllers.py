import pytest

from ensemblekit import Controller, Copy, Restart, ScaleRate, Stop, component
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
