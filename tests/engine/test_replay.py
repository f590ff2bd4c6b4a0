"""Replay, with a stand-in for CUDA's graphs that repeats the recorded operations on the recorded tensors."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ensemblekit import Observer, TaskLoss, component, discover
from every_method import DROPOUT, REPLAYED
from helpers import CATALOG, custom, make_job, tables, train_job, weights


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a GPU cannot record a read"
        for tensor in pytree.tree_leaves(arguments):
            if isinstance(tensor, torch.Tensor) and 0 not in tensor.stride():
                self.overwritten.append((tensor.data, tensor.clone()))
        result = operation(*arguments, **options or {})
        if not operation.is_view:
            self.calls.append(
                pytree.tree_map_only(torch.Tensor, lambda own: own.data, (arguments, options or {}, result))
            )
            self.calls[-1] = (operation, *self.calls[-1])
        return result

    def undo(self):
        for tensor, before in reversed(self.overwritten):
            tensor.copy_(before)

    def replay(self):
        Taping.replays += 1
        for operation, arguments, options, result in self.calls:
            new = operation(*arguments, **options)
            for recorded, value in zip(pytree.tree_leaves(result), pytree.tree_leaves(new), strict=True):
                if recorded is not None:
                    recorded.copy_(value)


class Taping:
    has_room, replays = True, 0
    rehearsing = nullcontext

    def __init__(self, device):
        pass

    @staticmethod
    def serves(device):
        return True

    def record(self, work):
        with Tape() as tape:
            work()
        tape.undo()
        return tape.replay


class Stages(Observer):
    def __init__(self):
        self.hows = []

    def stage_started(self, name, how):
        self.hows.append(how)


@pytest.fixture
def taping(monkeypatch):
    def start(**changes):
        for module in ("replay", "executor"):
            monkeypatch.setattr(f"ensemblekit.engine.{module}.Recorder", Taping)
        for name, value in {"replays": 0, **changes}.items():
            monkeypatch.setattr(Taping, name, value)

    return start


def outcome(recipe, catalog=CATALOG):
    job = make_job(recipe, catalog=catalog, observer=Stages())
    history = train_job(job).history
    return weights(job.ensemble), [record["losses"] for record in history], job.observer.hows


@pytest.mark.parametrize("name", REPLAYED)
def test_replayed_steps_give_the_plain_ones_weights_and_losses(name, taping):
    plain = outcome(REPLAYED[name])
    taping()
    replayed = outcome(REPLAYED[name])
    assert Taping.replays >= 7
    assert all("CUDA graph" in how for how in replayed[2])
    torch.testing.assert_close(replayed[:2], plain[:2], atol=1e-4, rtol=1e-3)


@component
class Counting(TaskLoss):
    name = "counting"
    replayable = False


@pytest.mark.parametrize(
    "recipe",
    [
        tables("deep", DROPOUT),
        tables(custom({"objectives": ["counting"]})),
        tables(custom({"objectives": ["task"], "draw": 2}, members=3)),
        tables("deep", speed={"stack": False}),
        tables("deep", speed={"replay": False}),
    ],
)
def test_steps_that_may_differ_are_not_replayed(recipe, taping):
    catalog = discover()
    catalog.register(Counting)
    taping()
    asked = recipe | {"speed": {"replay": True} | recipe.get("speed", {})}
    assert not any("CUDA graph" in how for how in outcome(asked, catalog)[2])
    assert Taping.replays == 0


def test_nothing_is_recorded_without_room(taping):
    taping(has_room=False)
    outcome(REPLAYED["deep"])
    assert Taping.replays == 0
