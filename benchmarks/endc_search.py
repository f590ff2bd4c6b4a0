"""The shape of an endc_*_best recipe's chains, searched by successive halving on validation rows.

    python benchmarks/endc_search.py DATA_FOLDER fashion_mnist

Shapes are drawn from a grammar. Each gets as many shared channels as the paper's number of parameters leaves room for.
All train briefly, and the best quarter by validation loss trains three times as long. No test row is read.
"""

import argparse
import itertools
import math
import random
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ensemblekit
from ensemblekit.cli.memory import keep_freed_memory
from ensemblekit_endc import SharedChainsLearner
from timing import print_table

COLUMNS = ("parameters", "nll", "accuracy")
# A chain takes one entry from each list, and ends in a linear layer.
GREY = [
    ["conv 1", "conv 1, depthwise", "mix 2, depthwise", "mix 2, depthwise, depthwise", "mix 3, depthwise"],
    ["mean_pool"],
    ["", "conv 1", "mix 1", "depthwise, mix 1", "depthwise, mean_pool", "depthwise, mix 2, depthwise, mean_pool"],
]
COLOUR = [
    ["mix 4, depthwise", "mix 5, depthwise", "mix 6, depthwise"],
    ["mean_pool"],
    ["conv 3", "conv 4", "mix 6, depthwise"],
    ["mean_pool"],
    ["depthwise, mean_pool", "mix 6, depthwise, mean_pool", "depthwise, mix 2"],
]


class Space(NamedTuple):
    """ram: the most bytes that the arrays of its C file may take."""

    grammar: list[list[str]]
    parameters: int
    channels: range
    shapes: int
    epochs: int
    ram: float = math.inf


SPACES = {
    "mnist": Space(GREY, 1300, range(6, 13), shapes=12, epochs=5),
    "fashion_mnist": Space(GREY, 1300, range(5, 17), shapes=12, epochs=5, ram=8000),
    "cifar10": Space(COLOUR, 4930, range(20, 25), shapes=8, epochs=3),
}


def widest(layers: Sequence[str], space: Space, x: np.ndarray, y: np.ndarray) -> SharedChainsLearner | None:
    """With the most channels that fit. None if the fewest do not, or if a fifth of the parameters would go unused."""
    shape = (np.atleast_3d(x[0]).shape[2], *x.shape[1:3])
    for channels in reversed(space.channels):
        learner = SharedChainsLearner(channels=channels, layers=tuple(layers), members=10)
        count = sum(weights.numel() for weights in learner.build(shape, 1).parameters())
        if count < 0.8 * space.parameters:
            break
        if count <= space.parameters and (space.ram == math.inf or ram_of(learner, x, y) <= space.ram):
            return learner
    return None


def ram_of(learner: SharedChainsLearner, x: np.ndarray, y: np.ndarray) -> int:
    model = ensemblekit.fit(learner, x[:100], y[:100], method="endc", epochs=1)
    with tempfile.TemporaryDirectory() as folder:
        lines = ensemblekit.export(model, Path(folder, "model.c"), check=False)
    return int(re.findall(r"RAM: ([\d,]+)", "".join(lines))[0].replace(",", ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=SPACES)
    arguments = parser.parse_args()
    keep_freed_memory()
    space, arrays = SPACES[arguments.name], np.load(arguments.data / f"{arguments.name}.npz")
    x, y = arrays["x_train"], arrays["y_train"]

    chains = [[*", ".join(filter(None, parts)).split(", "), "linear"] for parts in itertools.product(*space.grammar)]
    random.Random(0).shuffle(chains)
    learners = list(itertools.islice(filter(None, (widest(own, space, x, y) for own in chains)), space.shapes))

    for epochs in (space.epochs, 3 * space.epochs):
        figures = {}
        for learner in learners:
            changes = {"learner": learner, "method.joint_epochs": epochs, "train.validation": 0.15, "train.test": 0}
            with tempfile.TemporaryDirectory() as out:
                result = ensemblekit.run(f"endc_{arguments.name}_best", data=(x, y), overrides=changes, out=out)
            figures[learner] = result.metrics["validation"] | {"parameters": result.metrics["parameters"]}
        learners.sort(key=lambda own: figures[own]["nll"])
        rows = [
            [str(own.channels), ", ".join(own.layers), *(f"{figures[own][key]:.4g}" for key in COLUMNS)]
            for own in learners
        ]
        print_table(["channels", f"layers, after {epochs} epochs", *COLUMNS], rows)
        learners = learners[: math.ceil(len(learners) / 4)]


if __name__ == "__main__":
    main()
