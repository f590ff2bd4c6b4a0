"""A caller's numbers as arrays and tensors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ensemblekit.contracts import limits
from ensemblekit.contracts.errors import RowError, UsageError


def as_array(raw: Any, what: str) -> np.ndarray:
    if is_sparse(raw):
        if math.prod(raw.shape) > limits.DENSE_NUMBERS:
            raise UsageError(
                f"{what} is a sparse matrix of shape {tuple(raw.shape)}, and models take dense rows, of at most "
                f"{limits.DENSE_NUMBERS:,} numbers in all. Reduce its columns first."
            )
        raw = raw.to_dense() if isinstance(raw, Tensor) else raw.toarray()
    if isinstance(raw, Tensor):
        raw = raw.detach().cpu()
        raw = raw.float() if raw.dtype == torch.bfloat16 else raw
    try:
        return np.asarray(raw)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{what} is not an array of one shape: {error}") from None


def is_sparse(raw: Any) -> bool:
    return raw.layout != torch.strided if isinstance(raw, Tensor) else hasattr(raw, "tocsr")


def as_tensor(array: np.ndarray, what: str) -> Tensor:
    """uint8 stays as it is, and other numbers become finite float32."""
    if array.dtype.kind not in "buif":
        raise UsageError(f"{what} must hold numbers, but its type is {array.dtype}.")
    with np.errstate(over="ignore"):
        array = np.require(array, np.uint8 if array.dtype == np.uint8 else np.float32, ["C", "W"])
    if array.dtype != np.uint8:
        check_finite(array, what)
    return torch.from_numpy(array)


def check_finite(array: np.ndarray, what: str) -> None:
    if not (finite := np.isfinite(array)).all():
        row = int(np.argmin(finite.reshape(len(array), -1).all(1)))
        raise RowError(f"{what} has NaN or an infinite value, first in row {{row}}.", row)


def by_rows(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """A function that takes each row alone, applied a part at a time so that its intermediate results stay small."""
    rows = len(tensors[0])
    size = max(1, limits.NUMBERS_AT_A_TIME // math.prod(tensors[0].shape[1:]))
    first = function(*(tensor[:size] for tensor in tensors))
    if rows <= size:
        return first
    whole = first.new_empty(rows, *first.shape[1:])
    whole[:size] = first
    for start in range(size, rows, size):
        whole[start : start + size] = function(*(tensor[start : start + size] for tensor in tensors))
    return whole
