"""Seconds per step of ResNet-20 members, batch 128: FDL fused, independent members, and FDL's phases in plain PyTorch.

python benchmarks/fdl_speed.py
"""

import itertools
import random
import statistics
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

import ensemblekit
from ensemblekit.builtin.learners.resnet import ResNet
from ensemblekit.cli.memory import keep_freed_memory
from ensemblekit.engine.held_out import HeldOut
from ensemblekit.engine.stage import StageRun
from ensemblekit.engine.state import State
from ensemblekit.recipe.loading import load_recipe
from ensemblekit.runs.preparing import prepare_job
from timing import machine, print_table, seconds

ROUNDS = 7
SGD = {"name": "sgd", "lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 5e-4}


def engine_step(method: dict[str, object]) -> Callable[[], object]:
    """The engine's own step, with its batch making, on random images."""
    rows = 128 * (ROUNDS + 3)
    arrays = {
        "x_train": np.random.default_rng(0).integers(256, size=(rows, 32, 32, 3), dtype=np.uint8),
        "y_train": np.arange(rows) % 10,
    }
    train = {"optimizer": SGD, "validation": 0, "test": 0}
    catalog = ensemblekit.discover()
    recipe = load_recipe({"data": "in_memory", "learner": "resnet20", "method": method, "train": train}, catalog)
    job = prepare_job(recipe, ensemblekit.dataset_from_arrays(arrays), catalog, "the benchmark")
    stage = job.plan.stages[0]
    assert isinstance(stage, ensemblekit.Stage)
    return StageRun(job, HeldOut(job), stage, State(), (0, 1)).steps().__next__


def plain_step(count: int) -> Callable[[], object]:
    members = nn.ModuleList(ResNet(3, 10, 3, 16) for _ in range(count))
    head = nn.Conv2d(10 * count, 10, 1)
    rates = [(members, 0.05, 0.9), (members, 0.05, 0.9), (members, 1e-4, 0.85), (head, 0.01, 0.9)]
    optimizers = [torch.optim.SGD(m.parameters(), lr, beta, weight_decay=5e-4, nesterov=True) for m, lr, beta in rates]
    images, targets = torch.randn(128, 3, 32, 32), torch.arange(128) % 10

    def features(member: nn.Module) -> list[Tensor]:
        found: list[Tensor] = []
        convolutions = [layer for layer in member.modules() if isinstance(layer, nn.Conv2d)]
        hooks = [layer.register_forward_hook(lambda _, __, output: found.append(output)) for layer in convolutions]
        member(images)
        for hook in hooks:
            hook.remove()
        return found

    def descend(phase: int, loss: Tensor) -> None:
        optimizers[phase].zero_grad()
        loss.backward()
        optimizers[phase].step()

    def step() -> None:
        members.train()
        descend(0, torch.stack([cross_entropy(member(images), targets) for member in members]).sum())
        first, second = (cross_entropy(member(images), targets) for member in random.sample(list(members), 2))
        descend(1, mse_loss(first, second))
        pairs = itertools.combinations(map(features, members), 2)
        descend(2, -torch.stack([mse_loss(a, b) for pair in pairs for a, b in zip(*pair, strict=True)]).mean())
        members.eval()
        with torch.no_grad():
            logits = torch.cat([member(images) for member in members], 1)
        descend(3, cross_entropy(head(logits[..., None, None]).flatten(1), targets))

    return step


def main() -> None:
    keep_freed_memory()  # As the command line does. It helps the plain phases most.
    rows = []
    for count in (2, 4):
        steps = [
            plain_step(count),
            engine_step({"name": "deep", "members": count}),
            engine_step({"name": "fdl", "members": count, "pretrain_epochs": 0}),
        ]
        # The three take turns, so that a slow moment of the machine falls on all alike. The first round warms up.
        rounds = [[seconds(step) for step in steps] for _ in range(ROUNDS + 1)][1:]
        plain, independent, fused = (statistics.median(times) for times in zip(*rounds, strict=True))
        times = [f"{figure:.2f}" for figure in (plain, independent, fused)]
        rows.append([str(count), *times, f"{plain / fused:.1f}x", f"{fused / independent:.2f}x"])
    print(machine())
    print_table(["members", "plain phases", "independent", "fused", "plain / fused", "fused / independent"], rows)


if __name__ == "__main__":
    main()
