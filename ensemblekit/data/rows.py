"""Rows that can be read a batch at a time."""

from __future__ import annotations

import copy
import functools
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ensemblekit.errors import UsageError


class Rows(ABC):
    """Some rows of a source. `targets` (R,) are class numbers or float values, and `index` the rows' places in it.

    groups: a number for each row, if rows with one number must stay on one side of a split.
    own_steps: if the source makes its own batches, how many in an epoch. Its rows then cannot be picked or divided.
    """

    groups: Tensor | None = None
    own_steps: int | None = None
    draws_random_numbers = False

    def __init__(self, targets: Tensor) -> None:
        self.targets = targets
        self.index = torch.arange(len(targets))

    def __len__(self) -> int:
        return len(self.index)

    def subset(self, places: Tensor) -> Self:
        """Shares the inputs with this one."""
        part = copy.copy(self)
        part.index, part.targets = self.index[places], self.targets[places]
        part.groups = None if self.groups is None else self.groups[places]
        return part

    def with_targets(self, targets: Tensor) -> Self:
        changed = copy.copy(self)
        changed.targets = targets
        return changed

    def resident_on(self, device: torch.device) -> Self:
        """The same rows, read from the device's memory if they can be."""
        return self

    def in_order(self, size: int) -> Iterator[Tensor]:
        return self.read(torch.arange(len(self)).split(size))

    def raw(self) -> Iterator[Any]:
        """The rows in order, in a form that any model's `predict` takes, whatever its own preprocessing."""
        return self.in_order(4096)

    def own_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """With `own_steps`: one epoch's prepared inputs and targets."""
        raise NotImplementedError

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes if the inputs do, so that a run is not resumed on other data."""

    @abstractmethod
    def read(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """The prepared inputs (B, ...) for each tensor of places (B,)."""


class TensorRows(Rows):
    """Rows held in one tensor."""

    def __init__(self, inputs: Tensor, targets: Tensor) -> None:
        super().__init__(targets)
        self.inputs = inputs
        self._digest = functools.cache(lambda: digest(inputs))

    @property
    def digest(self) -> str:
        return self._digest()

    def resident_on(self, device: torch.device) -> Self:
        if device.type == "cuda" and self.inputs.nbytes > torch.cuda.mem_get_info(device)[0] // 3:
            return self
        moved = copy.copy(self)
        moved.inputs = self.inputs.to(device)
        return moved

    def read(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        index = self.index[torch.cat(list(batches))].to(self.inputs.device)
        for part in index.split([len(batch) for batch in batches]):
            yield self.inputs.index_select(0, part)


def digest(tensor: Tensor) -> str:
    return f"{zlib.crc32(tensor.contiguous().numpy().data):08x}"


def number_groups(labels: Any, rows: int) -> Tensor:
    if np.shape(labels) != (rows,):
        raise UsageError(f"the groups have shape {np.shape(labels)}, where one for each of {rows:,} rows is needed.")
    return torch.from_numpy(np.unique(np.asarray(labels).astype(str), return_inverse=True)[1])
