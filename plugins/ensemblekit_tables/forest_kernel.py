"""The sums of a forest on a CPU."""

import functools
from collections.abc import Callable

import numba
import numpy as np

_BLOCK = 64


def _add_leaves(
    inputs: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    children: np.ndarray,
    value: np.ndarray,
    roots: np.ndarray,
) -> np.ndarray:
    """A block of rows goes down each tree in step, so that no branch depends on a row and their loads overlap."""
    sums = np.zeros((len(inputs), roots.shape[1]))
    nodes = np.empty(_BLOCK, np.uint32)
    for start in range(0, len(inputs), _BLOCK):
        block = inputs[start : start + _BLOCK]
        for tree in range(roots.shape[0]):
            for output in range(roots.shape[1]):
                nodes[:] = roots[tree, output]
                moved = True
                while moved:
                    moved = False
                    for row in range(len(block)):
                        node = nodes[row]
                        side = np.uint32(block[row, np.uint32(feature[node])] > threshold[node])
                        nodes[row] = children[node, side]
                        moved |= nodes[row] != node
                for row in range(len(block)):
                    sums[start + row, output] += value[nodes[row]]
    return sums.astype(np.float32)


@functools.cache
def leaf_adder() -> Callable[..., np.ndarray]:
    """The compiled kernel, of the inputs (B, F) and then a forest's arrays."""
    kernel: Callable[..., np.ndarray]
    try:
        kernel = numba.njit(cache=True, nogil=True)(_add_leaves)
    except RuntimeError:  # Neither the package's folder nor the user's cache folder can be written.
        kernel = numba.njit(nogil=True)(_add_leaves)
    return kernel
