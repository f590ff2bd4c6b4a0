"""Kills `ensemblekit run --resume` at random moments, and checks that it ends as a run that was never stopped.

    python benchmarks/kills.py [--kills 50]

A checkpoint is written after every step, so that many kills land in the middle of one. Needs fork, as on Linux.
"""

import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import click
import torch

import ensemblekit

RECIPE = {
    "data": "fashion_mnist_mini",
    "learner": {"name": "mlp", "hidden": [64], "dropout": 0.1},
    "method": {"name": "fdl", "members": 3},
    "train": {"epochs": 3, "keep": "best", "augment": {"flip": True, "crop": 2}, "checkpoint_seconds": 0},
}


def resume(folder: Path) -> None:
    ensemblekit.run(RECIPE, out=folder, resume=True, device="cpu")


def outcome(folder: Path) -> list[bytes]:
    return [(folder / name).read_bytes() for name in ("model.safetensors", "history.jsonl")]


@click.command(help=__doc__)
@click.option("--kills", default=50)
def main(kills: int) -> None:
    torch.set_num_threads(1)  # A forked child cannot use its parent's thread pool.
    draw, killed, mid_write, runs, different = random.Random(0), 0, 0, 0, 0
    with tempfile.TemporaryDirectory() as name:
        resume(Path(name, "warm-up"))
        started = time.perf_counter()
        resume(whole := Path(name, "whole"))
        length = time.perf_counter() - started
        while killed < kills:
            folder = Path(name, str(runs))
            while killed < kills and not (folder / "metrics.json").exists():
                process = multiprocessing.get_context("fork").Process(target=resume, args=(folder,))
                process.start()
                process.join(draw.uniform(0, length / 3))
                if process.exitcode:
                    sys.exit("a resumed run failed")
                killed += process.is_alive()
                process.kill()
                process.join()
                mid_write += any(folder.glob("*.partial"))
            resume(folder)
            runs += 1
            different += outcome(folder) != outcome(whole)
    print(
        f"{killed} kills in {runs} runs, {mid_write} leaving a half-written file: {different} runs ended differently."
    )
    sys.exit(bool(different))


if __name__ == "__main__":
    main()
