"""Knowing rows by their content."""

import hashlib
import math

import numpy as np
import torch
from torch import Tensor

from ensemblekit.contracts.inputs import Inputs, count_rows, named_tensors

_WORDS_AT_A_TIME = 2**18
_FEWEST_DISTINCT_ROWS = 30
_MOST_COPIES = 20


def row_keys(prepared: Inputs) -> Tensor:
    """A 64-bit hash of each prepared row, (B,)."""
    keys = np.zeros(count_rows(prepared), np.uint64)
    for name, tensor in named_tensors(prepared).items():
        rows = tensor.reshape(len(tensor), math.prod(tensor.shape[1:]))
        factors = _factors(name, rows.shape[1])
        size = max(1, _WORDS_AT_A_TIME // max(1, rows.shape[1]))
        for start in range(0, len(rows), size):
            words = _words(rows[start : start + size].cpu().numpy())
            keys[start : start + size] += np.einsum("rw,w->r", words, factors[: words.shape[1]], dtype=np.uint64)
    return torch.from_numpy(keys.view(np.int64))


def telling(keys: Tensor) -> Tensor:
    """Whether each key stands for one observation, so that its twins are copies.

    Where rows have few possible values, equal ones are separate observations, and new data will have them too.
    """
    _, places, counts = np.unique(keys.numpy(), return_inverse=True, return_counts=True)
    if len(counts) < _FEWEST_DISTINCT_ROWS:
        return torch.full((len(keys),), len(counts) == len(keys))
    return torch.from_numpy(counts[places] <= max(_MOST_COPIES, len(keys) // 100))


def _factors(name: str, count: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(name.encode()).digest(8 * count), "<u8")


def _words(rows: np.ndarray) -> np.ndarray:
    """(B, W) of uint32. Other numbers than bytes go by their value as float32, whatever their type."""
    if rows.dtype != np.uint8:
        return np.ascontiguousarray(rows.astype(np.float32) + np.float32(0)).view(np.uint32)  # -0 + 0 is 0.
    if spare := -rows.shape[1] % 4:
        rows = np.pad(rows, ((0, 0), (0, spare)))
    return np.ascontiguousarray(rows).view(np.uint32)
