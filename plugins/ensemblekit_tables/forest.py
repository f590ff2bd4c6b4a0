"""Decision trees as a torch module, so that they are saved, moved and exported as any network is."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Trees(NamedTuple):
    """The nodes of all trees, end to end. A leaf is its own left and right child.

    feature, threshold (nodes,): a row goes left if that input is at most the threshold.
    children (nodes, 2): the left child and the right one.
    value (nodes,): what a leaf adds to its tree's output.
    roots (trees, outputs): the first node of each tree.
    """

    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    value: np.ndarray
    roots: np.ndarray


class Forest(nn.Module):
    """From inputs (B, F) to the sums of the trees' leaves (B, outputs). It starts with no trees, and gives zeros."""

    feature: Tensor
    threshold: Tensor
    children_: Tensor
    value: Tensor
    roots: Tensor
    levels: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        leaf = np.zeros(1)
        self.plant(Trees(leaf, leaf, np.zeros((1, 2)), leaf, np.zeros((1, outputs))))

    def plant(self, trees: Trees) -> None:
        self.register_buffer("feature", torch.tensor(trees.feature, dtype=torch.int32))
        self.register_buffer("threshold", torch.tensor(trees.threshold, dtype=torch.float32))
        self.register_buffer("children_", torch.tensor(trees.children, dtype=torch.int32))
        self.register_buffer("value", torch.tensor(trees.value, dtype=torch.float32))
        self.register_buffer("roots", torch.tensor(trees.roots, dtype=torch.int32))
        # The depth is this buffer's length, because an export sees shapes and not values.
        self.register_buffer("levels", torch.zeros(_depth(trees), dtype=torch.bool))

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.float()
        if inputs.device.type != "cpu" or torch.compiler.is_compiling():
            return self.descend(inputs)

        from ensemblekit_tables.forest_kernel import leaf_adder  # numba takes half a second to import

        nodes = (self.feature, self.threshold, self.children_, self.value, self.roots)
        return torch.from_numpy(leaf_adder()(inputs.detach().contiguous().numpy(), *(part.numpy() for part in nodes)))

    def descend(self, inputs: Tensor) -> Tensor:
        """All rows go down all trees together, a level at a time. It is the reference for the kernel."""
        # On flat tensors, each lookup is one node of an ONNX graph, and the time of an export goes by their number.
        rows, width = inputs.shape
        feature, (left, right) = self.feature.long(), self.children_.long().unbind(1)
        roots, cells = self.roots.flatten().long(), inputs.flatten()
        nodes = roots.repeat(rows)
        starts = (width * torch.arange(rows, device=inputs.device))[:, None].expand(-1, len(roots)).flatten()
        for _ in range(len(self.levels)):
            asked = cells.index_select(0, starts + feature.index_select(0, nodes))
            goes_right = asked > self.threshold.index_select(0, nodes)
            nodes = torch.where(goes_right, right.index_select(0, nodes), left.index_select(0, nodes))
        return self.value.index_select(0, nodes).reshape(-1, *self.roots.shape).sum(1)


def _depth(trees: Trees) -> int:
    children, nodes, depth = trees.children.astype(np.int64), trees.roots.ravel().astype(np.int64), 0
    while len(nodes := nodes[children[nodes, 0] != nodes]):
        nodes, depth = children[nodes].ravel(), depth + 1
    return depth
