"""Every feature through the command line and through Python, on small and on large made-up inputs.

    python benchmarks/features.py

A command's time is its whole process's. Python's is that of a second call, once the imports are done.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from PIL import Image

import ensemblekit
from timing import machine, print_table, seconds

RECIPE = {
    "data": "fashion_mnist_mini",
    "learner": {"name": "mlp", "hidden": [32]},
    "method": {"name": "deep", "members": 3},
    "train": {"epochs": 1},
}
RANDOM = np.random.default_rng(0)


def write_arrays(name: str, rows: int) -> None:
    images = RANDOM.integers(256, size=(rows, 24, 20), dtype=np.uint8)
    np.savez(name, x_train=images, y_train=np.arange(rows) % 7)


def write_photos(name: str, rows: int) -> None:
    for row in range(rows):
        (folder := Path(name, f"class {row % 7}")).mkdir(parents=True, exist_ok=True)
        photo = Image.fromarray(RANDOM.integers(256, size=(12, 16, 3), dtype=np.uint8)).resize((400, 300))
        photo.save(folder / f"{row}.jpg")


def write_table(name: str, rows: int) -> None:
    """With something to learn, since trees and networks stop early on noise."""
    numbers, cities = RANDOM.normal(size=(rows, 18)), RANDOM.integers(7, size=rows)
    y = numbers[:, 0] * numbers[:, 1] + np.sin(3 * numbers[:, 2]) + cities % 2 + RANDOM.normal(size=rows) > 0.5
    header = ",".join([*(f"x{number}" for number in range(19)), "y"])
    formats = ",".join(["%.4f"] * 18 + ["city%d", "%d"])
    np.savetxt(name, np.column_stack([numbers, cities, y]), formats, header=header, comments="")


SOURCES = [
    (write_arrays, "1,000 images, npz", "small.npz", 1_000),
    (write_arrays, "100,000 images, npz", "large.npz", 100_000),
    (write_photos, "100 JPEG photos", "few", 100),
    (write_photos, "5,000 JPEG photos", "many", 5_000),
    (write_table, "1,000 CSV rows", "small.csv", 1_000),
    (write_table, "100,000 CSV rows", "large.csv", 100_000),
]


def main() -> None:
    rows, folders = [], (f"runs/{number}" for number in count())

    def add(name: str, words: list[str] | None, call: Callable[[], Any] | None) -> None:
        command = [sys.executable, "-m", "ensemblekit", *(words or ())]
        shell = words and seconds(partial(subprocess.run, command, check=True, capture_output=True))
        python = call and [seconds(call), seconds(call)][1]
        rows.append([name, *(f"{time:.3g}" if time else "" for time in (shell, python))])

    def run(**options: Any) -> None:
        ensemblekit.run("recipe.toml", out=next(folders), **options)

    Path("recipe.toml").write_text(tomli_w.dumps(RECIPE))
    add("`--help`", ["--help"], None)
    add("`list`", ["list"], ensemblekit.discover)
    add("`check`", ["check", "recipe.toml"], None)
    for write, label, name, size in SOURCES:
        write(name, size)
        changes = ["data.target=y"] * name.endswith(".csv")
        words = ["run", "recipe.toml", "--data", name, "--out", f"run-{name}", *(f"--set={c}" for c in changes)]
        add(f"`run`, {label}", words, partial(run, data=name, overrides=changes))
        model = ensemblekit.load(f"run-{name}")
        if name.endswith(".npz"):
            inputs = np.load(name)["x_train"]
        else:
            inputs = Path(name) if name.endswith(".csv") else sorted(Path(name).glob("*/*"))
        add(f"`predict`, {label}", ["predict", f"run-{name}", name], partial(model.predict, inputs))

    for which in ("small", "large"):
        folder = f"run-{which}.npz"
        add(f"`evaluate`, the {which} npz", ["evaluate", folder], partial(ensemblekit.evaluate, folder))
        add(f"`report`, the {which} npz", ["report", folder], partial(ensemblekit.report, folder))
    model = ensemblekit.load(folder)
    np.save("one.npy", one := np.load("small.npz")["x_train"][:1])
    add("`predict`, 1 image", ["predict", folder, "one.npy"], partial(model.predict, one))
    add("`load`", None, partial(ensemblekit.load, folder))
    add("`export`", ["export", folder, "model.onnx"], partial(ensemblekit.export, model, "model.onnx"))
    each_step = {"train.checkpoint_seconds": 0}
    add("`run`, the large npz, 563 checkpoints", None, partial(run, data="large.npz", overrides=each_step))
    print(machine())
    print_table(["seconds", "command", "Python"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main()
