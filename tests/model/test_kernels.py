"""The kernels against the plain loop: outputs, features, gradients, optimizer steps and resuming."""

import copy
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import ensemblekit
from ensemblekit import Learner, Needs, Observer, Optimizer
from ensemblekit.contracts.taps import Taps
from ensemblekit.engine.updater import Updater
from ensemblekit.model.backends.choice import choose_group
from ensemblekit.model.backends.loop import LoopGroup
from ensemblekit.model.backends.rewriting.group import RewrittenGroup
from ensemblekit.model.backends.stacking.group import StackedGroup
from ensemblekit.model.builder import build_model
from helpers import CATALOG, CPU, make_job, tables, train_job


def needs_of(shape, **needs):
    return Needs(device=CPU, input_shape=shape, training=True, **needs)


def one_pass(group, inputs, taps):
    """Outputs, features, every member's gradients by name, and the members' states."""
    nn.ModuleList(group.members).train()
    outputs, features = group.forward_tapped(inputs, taps)
    signs = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1))
    ((outputs * signs).mean() + sum(calls[0][-1].square().mean() for calls in features.values())).backward()
    gradients = {}
    for block in group.blocks():
        if (gradient := block.tensor.grad) is not None:
            gradient = block.excerpt.whole(gradient) if block.excerpt else gradient
            gradients[block.name] = torch.cat([gradients.get(block.name, torch.empty(0)), gradient.flatten()])
    group.store()
    return outputs, dict(features), gradients, [member.state_dict() for member in group.members]


def assert_same_pass(members, group, inputs, taps):
    torch.testing.assert_close(
        one_pass(group, inputs, taps), one_pass(LoopGroup(members), inputs, taps), atol=2e-4, rtol=2e-3
    )
    with torch.no_grad():
        nn.ModuleList([*members, *group.members]).eval()
        torch.testing.assert_close(group.forward(inputs), LoopGroup(members).forward(inputs), atol=2e-4, rtol=2e-3)


def random_narrow(draw, shape):
    layers, planes = [], torch.zeros(1, *shape)
    for _ in range(draw.randint(1, 3)):
        size = draw.choice([3, 5])
        padding = draw.randint(0, size // 2) if min(planes.shape[2:]) >= size + 1 else size // 2
        new = [nn.Conv2d(planes.shape[1], draw.choice([2, 6]), size, padding=padding, bias=draw.random() < 0.7)]
        after = [nn.ReLU()] * (draw.random() < 0.8)
        if min(new[0](planes).shape[2:]) >= 2 and draw.random() < 0.7:
            after.insert(draw.randint(0, 1), draw.choice([nn.MaxPool2d, nn.MaxPool2d, nn.AvgPool2d])(2))
        layers += new + after
        planes = nn.Sequential(*new, *after)(planes)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(planes.numel(), 4))


def fresh_copies(network, count):
    members = [copy.deepcopy(network) for _ in range(count)]
    for layer in (layer for member in members for layer in member.modules()):
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, -1, 2), nn.init.normal_(layer.bias)
        elif hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
    return members


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.usefixtures("two_threads")
def test_the_narrow_kernel_gives_the_loops_results_on_random_networks(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    shape, count = (draw.randint(1, 3), draw.randint(3, 15), draw.randint(3, 15)), draw.randint(1, 3)
    members = fresh_copies(random_narrow(draw, shape), count)
    group = StackedGroup(copy.deepcopy(members), needs_of(shape), kernel=True)
    assert "fast convolutions" in group.description
    inputs = torch.randn(draw.choice([1, count]), draw.choice([1, 7, 35]), *shape)
    assert_same_pass(members, group, inputs, Taps(members[0], []))


class Tutorial(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.first, self.second, self.linear = nn.Conv2d(1, 6, 5), nn.Conv2d(6, 6, 3), nn.LazyLinear(4)
        self.pool = pool
        self(torch.zeros(1, 1, 15, 15))

    def forward(self, images):
        hidden = self.pool(functional.relu(self.first(images)))
        return self.linear(self.second(hidden).relu().view(images.size(0), -1))


@pytest.mark.parametrize(
    ("pool", "served"),
    [
        (lambda planes: functional.max_pool2d(planes, (2, 2)), True),
        (lambda planes: functional.avg_pool2d(planes, kernel_size=2), True),
        (lambda planes: functional.max_pool2d(planes, 2, ceil_mode=True), False),
        (lambda planes: functional.max_pool2d(planes, 2, 1), False),
        (lambda planes: functional.avg_pool2d(planes, 2, divisor_override=1), False),
    ],
)
def test_functions_go_into_the_narrow_kernel_only_where_it_computes_the_same(pool, served):
    torch.manual_seed(0)
    members = [Tutorial(pool), Tutorial(pool)]
    group = StackedGroup(copy.deepcopy(members), needs_of((1, 15, 15)), kernel=True)
    assert ("fast convolutions" in group.description) == served
    assert_same_pass(members, group, torch.randn(1, 9, 1, 15, 15), Taps(members[0], []))


class Residual(nn.Module):
    """With an addition in each of the ways that people write one."""

    def __init__(self, draw, channels):
        super().__init__()
        width, size, stride = draw.choice([16, 48]), draw.choice([3, 3, 5]), draw.choice([1, 1, 2])
        self.first = nn.Conv2d(channels, width, size, stride, size // 2, bias=draw.random() < 0.3)
        self.second, self.skip = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(channels, width, 1, stride)
        self.norm1, self.norm2, self.norm3 = (nn.BatchNorm2d(width) for _ in range(3))
        self.relu, self.way, self.width = nn.ReLU(inplace=True), draw.randrange(4), width

    def forward(self, inputs):
        outputs = self.norm2(self.second(self.relu(self.norm1(self.first(inputs)))))
        skipped = self.norm3(self.skip(inputs))
        if self.way == 0:
            return outputs.add_(skipped).relu_()
        if self.way == 1:
            return skipped + outputs
        if self.way == 2:
            return functional.relu(torch.add(outputs, skipped, alpha=0.5))
        outputs += skipped
        return self.relu(outputs) + skipped


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.usefixtures("two_threads")
def test_rewritten_members_give_the_loops_results_on_random_networks(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    shape = (16, *(draw.randint(1, 11 if seed % 2 else 3) for _ in range(2)))
    first = Residual(draw, 16)
    second = Residual(draw, first.width)
    network = nn.Sequential(first, second, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(second.width, 4))
    members = fresh_copies(network, 2)
    taps = Taps(network, draw.choice([[], [()], [("*.norm2", "0.relu")]]))
    needs = needs_of(shape, taps=tuple(taps.layers), unused_weights_shrink=seed % 4 < 2)
    inputs = torch.randn(draw.choice([1, 2]), draw.choice([9, 33]), *shape)
    assert_same_pass(members, RewrittenGroup(copy.deepcopy(members), needs), inputs, taps)


def small_planes():
    layers = [nn.Conv2d(16, 16, 3, 2, 1), nn.Tanh(), nn.Conv2d(16, 16, 3, padding=1), nn.Flatten(), nn.Linear(16, 4)]
    return nn.Sequential(*layers)


def take_steps(group, updater, steps):
    for step in steps:
        inputs = torch.randn(1, 8, 16, 2, 2, generator=torch.Generator().manual_seed(step))
        updater.backward((group.forward(inputs) - 1).square().mean())
        updater.rescale_gradients(0.5, only_down=True)
        updater.step(0.05 / (1 + step))
    group.store()
    return [member.state_dict() for member in group.members], updater.state_dict()


@pytest.mark.parametrize(
    ("name", "options", "left_out"),
    [
        ("sgd", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.5}, True),
        ("adamw", {"weight_decay": 0.5}, True),
        ("adam", {}, True),
        ("adam", {"weight_decay": 0.5}, False),
    ],
)
def test_dead_taps_decay_as_in_the_loop_and_resume_exactly(name, options, left_out):
    torch.manual_seed(0)
    members, optimizer = [small_planes(), small_planes()], CATALOG.of(Optimizer)[name](**options)
    needs = needs_of((16, 2, 2), unused_weights_shrink=optimizer.decays_in_proportion)

    def start(group):
        return group, Updater(group.blocks(), optimizer, {})

    group, updater = start(RewrittenGroup(copy.deepcopy(members), needs))
    assert (group.blocks()[2].tensor.numel() == 16 * 16 + 1) == left_out
    _, saved = copy.deepcopy(take_steps(group, updater, range(3)))
    resumed = start(RewrittenGroup(copy.deepcopy(group.members), needs))
    resumed[1].load_state_dict(saved, resumed[0].members)

    whole = take_steps(group, updater, range(3, 6))
    torch.testing.assert_close(whole, take_steps(*start(LoopGroup(members)), range(6)), atol=2e-5, rtol=1e-4)
    torch.testing.assert_close(take_steps(*resumed, range(3, 6)), whole, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "needs", "description"),
    [
        ("lenet", {}, "members together with fast convolutions"),
        ("lenet", {"rows": 100}, "members together"),
        ("lenet", {"input_gradients": True}, "members together"),
        ("resnet8", {}, "members one by one with fast convolutions"),
        ("resnet8", {"rows": 100}, "members one by one"),
        ("resnet8", {"bfloat16": True}, "members one by one"),
        ("resnet8", {"taps": ("layer1",)}, "members one by one"),
    ],
)
def test_kernels_are_chosen_where_they_serve_and_pay(name, needs, description):
    members = [build_model(CATALOG.of(Learner)[name](), torch.zeros(2, 1, 12, 12), 5, seed) for seed in range(2)]
    assert choose_group(members, needs_of((1, 12, 12), **{"rows": 10**7} | needs)).description == description


class FrozenStart(nn.Sequential):
    def forward(self, images):
        with torch.no_grad():
            hidden = self[0](images)
        return self[2](self[1](hidden)).mean((2, 3))


@pytest.mark.parametrize("width", [4, 32])
def test_layers_that_a_module_runs_without_gradients_get_none(width):
    members = [FrozenStart(*(nn.Conv2d(width, width, 3, padding=1) for _ in range(3))) for _ in range(2)]
    group = choose_group(members, needs_of((width, 8, 8), rows=10**9))
    nn.ModuleList(members).train()
    group.forward(torch.ones(1, 4, width, 8, 8)).sum().backward()
    assert {block.name[0] for block in group.blocks() if block.tensor.grad is not None} == {"1", "2"}


@pytest.mark.parametrize("method", ["deep", *({"name": "fdl", "schedule": own} for own in ("fused", "paper"))])
def test_a_run_is_the_same_with_kernels_or_without(method, monkeypatch):
    monkeypatch.setattr("ensemblekit.model.backends.choice._FEWEST_MULTIPLICATIONS", 1)
    states, groups = [], []
    observer = type("Groups", (Observer,), {"stage_started": lambda _, name, how: groups.append(how)})()
    for stack in (True, False):
        settings = {"stack": stack, "optimizer": {"name": "sgd", "lr": 1e-4, "momentum": 0.9, "weight_decay": 10.0}}
        job = make_job(tables(method, {"name": "vgg16", "width": 4}, settings), observer=observer)
        train_job(job)
        states.append(job.ensemble.state_dict())
    assert (groups[0], groups[-1]) == ("members one by one with fast convolutions on cpu", "members one by one on cpu")
    torch.testing.assert_close(*states, atol=5e-3, rtol=5e-3)


def test_a_read_only_install_on_a_cpu_with_short_vectors_compiles_once_says_so_and_is_right(tmp_path):
    package = tmp_path / "site" / "ensemblekit"
    shutil.copytree(Path(ensemblekit.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for source in (package / "model" / "backends" / "kernels").rglob("__init__.py"):
        (source.parent / "__pycache__").touch()  # A file in the folder's place stops root too, as permissions do not.
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | {
        "PYTHONPATH": os.pathsep.join(map(str, [package.parent, *Path(__file__).parents[:2]])),
        "HOME": str(tmp_path / "home"),
        "XDG_CACHE_HOME": str(tmp_path / "home" / "cache"),
        "ATEN_CPU_CAPABILITY": "default",
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_DEBUG_CACHE": "1",
    }
    script = (
        "from test_kernels import *\n"
        "test_the_narrow_kernel_gives_the_loops_results_on_random_networks(0)\n"
        "test_rewritten_members_give_the_loops_results_on_random_networks(1)"
    )
    command = [sys.executable, "-c", script]
    first, second = (
        subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True) for _ in "12"
    )
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert f"data saved to '{tmp_path / 'home'}" in first.stdout
    assert "data loaded" in second.stdout
    assert "data saved" not in second.stdout
    assert [own.stderr.count("Compiling kernels") for own in (first, second)] == [1, 0]
