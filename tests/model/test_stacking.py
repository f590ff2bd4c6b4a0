import copy
import random

import pytest
import torch
from torch import nn
from torch.nn import functional

from ensemblekit import Learner, Needs, Observer, WideLinear
from ensemblekit.contracts.taps import Taps
from ensemblekit.model.backends.choice import choose_group
from ensemblekit.model.backends.loop import LoopGroup
from ensemblekit.model.backends.stacking.group import StackedGroup
from ensemblekit.model.builder import build_model
from helpers import CATALOG, CPU, make_job, quick_fit, tables, train_job, trained, vectors

SHAPE = (3, 12, 12)
OPTIONS = {
    "mlp": {"hidden": (512, 8), "dropout": 0.3},
    "torchvision": {"model": "resnet18"},
    "timm": {"model": "test_resnet"},
    **{name: {"width": 2} for name in ("vgg16", "resnet8", "resnet20", "resnet32")},
}
# torchvision's ResNets are stacked only on a GPU, and resnet18 stands for them. The chain has groups of its own.
LEARNERS = [
    name
    for name in CATALOG.of(Learner)
    if name not in ("run", "module", "rank_one", "resnet50", "torchvision", "chain", "timm")
    and name not in ("narrow", "multi_input", "soft_tree", "shared_chains")
    and not name.endswith("_encoder")
    and not CATALOG.of(Learner)[name].__module__.startswith("ensemblekit_tables")
]


class Tutorial(nn.Module):
    """A network as people write them."""

    def __init__(self):
        super().__init__()
        self.conv, self.skip, self.norm = nn.Conv2d(3, 6, 3, groups=3), nn.Conv2d(3, 6, 3), nn.BatchNorm1d(54)
        self.linear, self.side = nn.Linear(54, 5), nn.Linear(3, 5, bias=False)

    def forward(self, images):
        hidden = functional.max_pool2d(torch.tanh(self.conv(images * 2)) + self.skip(images), 3)
        hidden = functional.dropout(self.norm(hidden.reshape(hidden.size(0), -1)), 0.2, self.training)
        return functional.log_softmax(self.linear(hidden.view(-1, 54)) - self.side(images.mean((2, 3))), dim=1)


def members_of(name, count):
    if name == "tutorial":
        return [Tutorial() for _ in range(count)]
    learner = CATALOG.of(Learner)[name](**OPTIONS.get(name, {}))
    return [build_model(learner, torch.zeros(2, *SHAPE), 5, seed) for seed in range(count)]


@pytest.mark.parametrize(
    ("name", "own_rows"), [*((name, False) for name in [*LEARNERS, "tutorial"]), ("mlp", True), ("tutorial", True)]
)
def test_stacked_members_give_the_loops_outputs_features_gradients_and_saved_state(name, own_rows):
    torch.manual_seed(0)
    members = members_of(name, 2 if name == "resnet18" else 3)
    stacked = StackedGroup(copy.deepcopy(members), Needs(device=CPU, input_shape=SHAPE, training=True))
    inputs = torch.randn(len(members) if own_rows else 1, 16, *SHAPE)
    results = []
    for group in (LoopGroup(members), stacked):
        nn.ModuleList(group.members).train()
        group.seed(7, range(len(members)))
        outputs, features = group.forward_tapped(inputs, Taps(members[0], [()]))
        (outputs.square().mean() + sum(calls[0][1].square().mean() for calls in features.values())).backward()
        gradients = {}
        for block in group.blocks():
            gradients[block.name] = torch.cat([gradients.get(block.name, torch.empty(0)), block.tensor.grad.flatten()])
        group.store()
        results.append([outputs, dict(features), gradients, [member.state_dict() for member in group.members]])
    torch.testing.assert_close(results[1], results[0], atol=2e-3, rtol=2e-2)


class Moody(nn.Sequential):
    def __init__(self, forward):
        super().__init__(nn.Flatten(), nn.Linear(432, 5))
        self.way, self.calls = forward, 0

    def forward(self, inputs):
        return self.way(self, super().forward(inputs))


def counting(module, outputs):
    module.calls += 1
    return outputs * (1 + module.calls // 100)


@pytest.mark.parametrize(
    "forward",
    [
        lambda _, outputs: outputs if outputs.sum() > 0 else -outputs,
        lambda module, outputs: outputs * (module.training and random.random() < 0.5),
        lambda _, outputs: outputs - outputs.mean(1, keepdim=True),
        lambda _, outputs: outputs.softmax(0),
        lambda _, outputs: outputs / outputs.size(1),
        counting,
    ],
)
def test_what_a_graph_cannot_stand_in_for_runs_in_the_plain_loop(forward):
    needs = Needs(device=CPU, input_shape=SHAPE, training=True)
    assert isinstance(choose_group([Moody(forward), Moody(forward)], needs), LoopGroup)


def test_members_that_differ_or_have_hooks_run_in_the_plain_loop():
    needs = Needs(device=CPU, input_shape=(4,), training=True)
    members = [nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(0.1)) for _ in range(3)]
    assert isinstance(choose_group(members, needs), StackedGroup)
    members[1][1].negative_slope = 0.2
    assert isinstance(choose_group(members, needs), LoopGroup)
    members[0][0].register_forward_hook(lambda *_: None)
    assert isinstance(choose_group(members[::2], needs), LoopGroup)


@pytest.mark.parametrize("method", ["bagging", "adversarial", {"name": "fdl", "members": 3, "schedule": "fused"}])
@pytest.mark.parametrize(
    "learner", [{"name": "one_conv", "filters": 3}, {"name": "mlp", "hidden": [8], "dropout": 0.2}]
)
def test_a_run_is_the_same_stacked_or_not(method, learner):
    states, groups = [], []
    observer = type("Groups", (Observer,), {"stage_started": lambda _, name, how: groups.append(how)})()
    for stack in (True, False):
        settings = {"stack": stack, "clip": 0.5, "optimizer": {"name": "sgd", "momentum": 0.9}}
        job = make_job(tables(method, learner, settings), observer=observer)
        train_job(job)
        states.append(job.ensemble.state_dict())
    assert (groups[0], groups[-1]) == ("members together on cpu", "members one by one on cpu")
    torch.testing.assert_close(*states, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("name", "in_parts"), [("lenet", True), ("one_conv", False), ("mlp", False)])
def test_a_batch_runs_in_parts_only_where_that_changes_nothing(name, in_parts, monkeypatch):
    monkeypatch.setattr("ensemblekit.model.backends.stacking.group._NUMBERS_IN_CACHE", 100_000)
    members, inputs = members_of(name, 2), torch.randn(1, 100, *SHAPE, generator=torch.Generator().manual_seed(0))
    stacked = StackedGroup(copy.deepcopy(members), Needs(device=CPU, input_shape=SHAPE, training=True))
    outputs = []
    for group in (LoopGroup(members), stacked):
        nn.ModuleList(group.members).train()
        group.seed(7, range(2))
        outputs.append(group.forward(inputs))
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    assert ("Cat" in outputs[1].grad_fn.name()) == in_parts


def test_compiled_members_take_the_loops_steps_and_share_their_code():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    recipe = tables({"name": "deep", "members": 3}, {"name": "mlp", "hidden": [8], "dropout": 0.2}, {"stack": False})
    plain, _ = trained(recipe)
    recipe["train"]["compile"] = True
    with torch.compiler.set_stance(force_backend=backend):
        compiled, _ = trained(recipe)
    torch.testing.assert_close(compiled.ensemble.state_dict(), plain.ensemble.state_dict())
    assert len(graphs) == 2  # One for the full batches, and one for the last.


@pytest.mark.parametrize("shape", [(70, 300), (3, 41, 300), (300,)])
def test_a_wide_linear_layer_gives_the_plain_products_and_two_derivatives(shape):
    results = []
    for kind in (nn.Linear, WideLinear):
        torch.manual_seed(0)
        layer, inputs = kind(300, 250), torch.randn(shape, requires_grad=True)
        outputs = layer(inputs).tanh_()
        (slope,) = torch.autograd.grad(outputs.sum(), inputs, create_graph=True)
        (slope.square().sum() + outputs.square().sum()).backward()
        results.append([outputs, slope, inputs.grad, layer.weight.grad, layer.bias.grad])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_a_weight_that_the_forward_pass_reads_itself_is_not_frozen_into_a_stack():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.gate = nn.Linear(6, 3), nn.Parameter(torch.ones(()))

        def forward(self, rows):
            return self.linear(rows) * self.gate

    assert all(member.gate > 1.1 for member in quick_fit(Gated, *vectors()).members)
