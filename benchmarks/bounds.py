"""The engine's overhead, a run's peak memory, and how the time grows with rows, members and classes.

    python benchmarks/bounds.py

All on made-up images. The memory figures need Linux.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import ensemblekit
from timing import machine, print_table, seconds

LINEAR = {"name": "mlp", "hidden": []}


def images(rows: int, classes: int = 10) -> tuple[np.ndarray, np.ndarray]:
    return np.random.default_rng(0).integers(256, size=(rows, 28, 28), dtype=np.uint8), np.arange(rows) % classes


def bare_loop(pixels: np.ndarray, labels: np.ndarray, epochs: int) -> None:
    x, y = torch.from_numpy(pixels), torch.from_numpy(labels)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model((x[rows].float() - 127) / 74), y[rows]).backward()
            optimizer.step()


def overhead() -> None:
    data = images(60_000)

    def ours() -> None:
        ensemblekit.fit(LINEAR, *data, members=1, epochs=5, validation=0, device="cpu")

    rounds = [(seconds(lambda: bare_loop(*data, 5)), seconds(ours)) for _ in range(6)]
    bare, engine = map(min, zip(*rounds, strict=True))
    row = ["one linear layer, 5 epochs of 60,000", f"{bare:.2f}", f"{engine:.2f}", f"{engine / bare - 1:+.0%}"]
    print_table(["seconds", "bare loop", "`fit`", "overhead"], [row])


def peak_megabytes(*arguments: str | Path) -> float:
    """Read by the process itself, since a parent's figure for its child starts at the parent's own size."""
    program = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read())); import torch; "
    program += "from ensemblekit.cli.main import main; main()" * bool(arguments)
    printed = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)
    return int(printed.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def memory() -> None:
    floor, rows = peak_megabytes(), []
    for count in (1_000, 100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            pixels, labels = images(count)
            np.savez(data := Path(folder, "data.npz"), x_train=pixels, y_train=labels)
            changes = ["--set=learner=mlp", "--set=train.epochs=1"]
            peak = peak_megabytes("run", "deep", "--data", data, *changes, "--out", Path(folder, "run"))
        rows.append([f"{count:,} images, 3 MLPs", f"{pixels.nbytes / 1e6:,.0f}", f"{peak - floor:,.0f}"])
    print_table(["MB", "data", "peak above `import torch`"], rows)


def growth() -> None:
    def time_of(rows: int = 20_000, classes: int = 10, **options: Any) -> float:
        data, learner = images(rows, classes), {"name": "mlp", "hidden": [32]}
        options = {"members": 4, "epochs": 1, "test": 0.1, "device": "cpu", **options}
        return min(seconds(lambda: ensemblekit.fit(learner, *data, **options)) for _ in range(2))

    table = []
    for name, sizes in {"rows": (2_000, 20_000, 200_000), "members": (4, 40, 400), "classes": (10, 100, 1000)}.items():
        times = [time_of(**{name: size}) for size in sizes]
        table.append([f"{name}, from {sizes[0]:,}", *(f"{time:.2f}" for time in times)])
    print_table(["seconds of `fit`", "1x", "10x", "100x"], table)


if __name__ == "__main__":
    print(machine())
    for study in (overhead, memory, growth):
        study()
