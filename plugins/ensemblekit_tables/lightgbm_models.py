"""From LightGBM's model text to the arrays of a Forest."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ensemblekit_tables.forest import Trees


class Tree(NamedTuple):
    """One tree's part of `Trees`, with its root at 0."""

    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    value: np.ndarray


_NOTHING = Tree(np.zeros(1), np.zeros(1), np.zeros((1, 2), np.int64), np.zeros(1))


def read_trees(model: str) -> list[Tree]:
    """The trees of a model that has neither categorical splits nor missing values."""
    blocks = model.partition("\nend of trees")[0].split("\nTree=")[1:]
    return [_read_tree(dict(line.split("=") for line in block.splitlines()[1:] if line)) for block in blocks]


def join_trees(by_output: Sequence[Sequence[Tree]]) -> Trees:
    """An output with fewer trees than the others is filled up with ones that add nothing."""
    trees = [tree for row in zip_longest(*by_output, fillvalue=_NOTHING) for tree in row]
    roots = np.cumsum([0, *(len(tree.value) for tree in trees[:-1])])
    return Trees(
        feature=np.concatenate([tree.feature for tree in trees]),
        threshold=_round_down(np.concatenate([tree.threshold for tree in trees])),
        children=np.concatenate([tree.children + root for tree, root in zip(trees, roots, strict=True)]),
        value=np.concatenate([tree.value for tree in trees]),
        roots=roots.reshape(-1, len(by_output)),
    )


def _read_tree(fields: dict[str, str]) -> Tree:
    def numbers(key: str) -> np.ndarray:
        return np.array(fields[key].split(), np.float64)

    leaves = numbers("leaf_value")
    splits = len(leaves) - 1
    # LightGBM numbers a tree's leaves -1, -2 and so on. Here they follow its splits.
    children = np.stack([numbers("left_child"), numbers("right_child")], 1).astype(np.int64)
    children = np.where(children < 0, splits - children - 1, children)
    own_places = splits + np.arange(len(leaves))
    return Tree(
        feature=np.concatenate([numbers("split_feature"), np.zeros(len(leaves))]),
        threshold=np.concatenate([numbers("threshold"), np.zeros(len(leaves))]),
        children=np.concatenate([children, np.stack([own_places, own_places], 1)]),
        value=np.concatenate([np.zeros(splits), leaves]),
    )


def _round_down(thresholds: np.ndarray) -> np.ndarray:
    """As float32, so that every float32 input takes the side that it takes at the exact threshold."""
    rounded = thresholds.astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)
