"""An epoch of CIFAR-10, batch 128, Adam: `ensemblekit run` beside torchensemble 0.2.0 and a torch.vmap ensemble.

    pip install torchensemble==0.2.0
    python benchmarks/peers.py DATA/cifar10.npz

Our time is metrics.json's train_seconds, with its set-up and checkpoints. torchensemble's is that of `fit`, at the
better of one job and two. Accuracy is on the first 2,000 test images, without augmentation.
"""

import copy
import json
import logging
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import tomli_w
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchensemble import VotingClassifier
from torchvision import transforms

import ensemblekit
from timing import machine, print_table, seconds

# The members, and the training rows of an epoch.
CASES = {"lenet": (10, 12_800), "mlp": (10, 25_600), "resnet20": (4, 1_920)}
MEAN, DEVIATION = 0.473, 0.252


class Member(nn.Module):
    """torchensemble wants a class."""

    def __init__(self, learner: str) -> None:
        super().__init__()
        self.network = ensemblekit.discover().of(ensemblekit.Learner)[learner]().build((3, 32, 32), 10)

    def forward(self, images: Tensor) -> Any:
        return self.network(images)


class Augmented(Dataset[tuple[Tensor, int]]):
    """As torchvision's CIFAR10 is used in torchensemble's examples."""

    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.labels = images, labels
        changes = [transforms.RandomHorizontalFlip(), transforms.RandomCrop(32, 4)]
        self.transform = transforms.Compose([*changes, transforms.ToTensor(), transforms.Normalize(MEAN, DEVIATION)])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), int(self.labels[index])


def ready(images: np.ndarray) -> Tensor:
    return (torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 255 - MEAN) / DEVIATION


def ours(learner: str, members: int, folder: Path, name: str, **train: Any) -> dict[str, Any]:
    recipe = {
        "data": {"name": "arrays", "path": "rows.npz"},
        "learner": learner,
        "method": {"name": "deep", "members": members},
        "train": {"epochs": 1, "validation": 0, "schedule": "constant", **train},
    }
    (folder / "recipe.toml").write_text(tomli_w.dumps(recipe))
    command = [sys.executable, "-m", "ensemblekit", "run", "recipe.toml", "--out", name, "--device", "cpu"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return dict(json.loads((folder / name / "metrics.json").read_text()))


def peer(learner: str, members: int, rows: Dataset[Any], jobs: int) -> tuple[float, Any]:
    model = VotingClassifier(
        estimator=Member, n_estimators=members, estimator_args={"learner": learner}, cuda=False, n_jobs=jobs
    )
    model.set_optimizer("Adam", lr=1e-3)
    return seconds(lambda: model.fit(DataLoader(rows, 128, shuffle=True), epochs=1, save_model=False)), model


def vmapped(learner: str, members: int, images: Tensor, labels: Tensor) -> tuple[float, Callable[[Tensor], Tensor]]:
    models = [Member(learner) for _ in range(members)]
    weights, buffers = torch.func.stack_module_state(models)
    frame = copy.deepcopy(models[0]).to("meta")
    forward = partial(
        torch.vmap(lambda w, b, x: torch.func.functional_call(frame, (w, b), x), (0, 0, None)), weights, buffers
    )
    optimizer = torch.optim.Adam(weights.values(), 1e-3, fused=True)

    def epoch() -> None:
        for batch in torch.randperm(len(labels)).split(128):
            optimizer.zero_grad()
            (
                members
                * nn.functional.cross_entropy(forward(images[batch]).flatten(0, 1), labels[batch].repeat(members))
            ).backward()
            optimizer.step()

    return seconds(epoch), forward


@torch.no_grad()
def in_batches(predict: Callable[[Tensor], Tensor], images: Tensor) -> float:
    """At the best of three batch sizes."""
    return min(seconds(lambda size=size: [predict(batch) for batch in images.split(size)]) for size in (128, 512, 2048))  # type: ignore[misc]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True))
@click.option("--only", type=click.Choice(list(CASES)), multiple=True)
def main(data: str, only: tuple[str, ...]) -> None:
    logging.disable()
    with np.load(data) as file:
        arrays = {key: file[key] for key in ("x_train", "y_train", "x_test", "y_test")}
    tests = {key: arrays[key][:2000] for key in ("x_test", "y_test")}
    rows = []

    def add(name: str, own: float, theirs: float, vmap: float | None = None, accuracies: str = "") -> None:
        beside_vmap = "" if vmap is None else f"{vmap:.2f} ({vmap / own:.1f}x)"
        rows.append([name, f"{own:.2f}", f"{theirs:.2f} ({theirs / own:.1f}x)", beside_vmap, accuracies])

    for learner in only or CASES:
        members, count = CASES[learner]
        images, labels = arrays["x_train"][:count], arrays["y_train"][:count].astype(np.int64)
        tensors = ready(images), torch.from_numpy(labels)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            np.savez(folder / "rows.npz", x_train=images, y_train=labels, **tests)
            plain = ours(learner, members, folder, "plain")
            augmented = ours(learner, members, folder, "augmented", augment={"flip": True, "crop": 4})
            ensemble = ensemblekit.load(folder / "plain")

        tries = {jobs: peer(learner, members, TensorDataset(*tensors), jobs) for jobs in (1, 2)}
        best_jobs = min(tries, key=lambda jobs: tries[jobs][0])
        peer_seconds, model = tries[best_jobs]
        right = model.predict(ready(tests["x_test"])).argmax(1).numpy() == tests["y_test"]
        vmap_seconds, forward = vmapped(learner, members, *tensors)
        label = f"{members} {learner}, {count:,} rows"
        add(
            label,
            plain["train_seconds"],
            peer_seconds,
            vmap_seconds,
            f"{plain['test']['accuracy']:.1%} and {right.mean():.1%}",
        )
        # Two jobs only gain where the loader is the slow part, so they are always tried there.
        slow = min(peer(learner, members, Augmented(images, labels), jobs)[0] for jobs in {best_jobs, 2})
        add(f"{label}, flips and crops", augmented["train_seconds"], slow)
        if learner == "lenet":
            own = min(seconds(partial(ensemble.predict_proba, arrays["x_test"])) for _ in range(3))
            all_tests = ready(arrays["x_test"])
            add(
                "prediction, 10 lenet, 10,000 rows",
                own,
                in_batches(model.predict, all_tests),
                in_batches(forward, all_tests),
            )
    print(machine())
    print_table(["seconds", "ensemblekit", "torchensemble", "torch.vmap", "accuracy, ours and theirs"], rows)


if __name__ == "__main__":
    main()
