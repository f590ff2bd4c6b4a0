"""Rows that can be read a batch at a time."""

import copy
import functools
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ensemblekit.contracts.arrays import as_array, as_tensor
from ensemblekit.contracts.errors import RowError, UsageError
from ensemblekit.contracts.inputs import Inputs, count_rows, map_inputs, move_inputs, tensors_of
from ensemblekit.contracts.row_keys import row_keys


class Rows(ABC):
    """Some rows of a source. `targets` (R, ...) are as the task encodes them, and `index` the rows' places in it.

    weights: how much each row counts, if they differ.
    groups: a number for each row, if rows with one number must stay on one side of a split.
    times: a number for each row, if held-out rows must be the latest.
    own_steps: if the source makes its own batches, how many in an epoch. Its rows then cannot be picked or divided.
    random: a row differs each time that it is read.
    target_name: what the source calls the target.
    ready: they have been through the preprocessing and the trunks.
    kept: what the engine has made of the source's rows. All subsets share it.
    """

    weights: Tensor | None = None
    groups: Tensor | None = None
    times: Tensor | None = None
    own_steps: int | None = None
    random = ready = False
    target_name: str | None = None

    def __init__(self, targets: Tensor) -> None:
        self.targets = targets
        self.index = torch.arange(len(targets))
        self.kept: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.index)

    def subset(self, places: Tensor) -> Self:
        """Shares the inputs with this one."""
        part = copy.copy(self)
        for name in _BY_ROW:
            if (column := getattr(self, name)) is not None:
                setattr(part, name, column[places])
        return part

    def follow(self, rows: "Rows") -> None:
        """Take the numbers, targets, weights, groups and times of those rows."""
        for name in _BY_ROW:
            setattr(self, name, getattr(rows, name))
        self.target_name = rows.target_name

    def with_targets(self, targets: Tensor) -> Self:
        changed = copy.copy(self)
        changed.targets = targets
        return changed

    def resident_on(self, device: torch.device) -> Self:
        """The same rows, read from the device's memory if they can be."""
        return self

    def in_order(self, size: int) -> Iterator[Inputs]:
        return self.read(torch.arange(len(self)).split(size)) if len(self) else iter(())

    def raw(self) -> Iterator[Any]:
        """The rows in order, in a form that any model's `predict` takes, whatever its own preprocessing."""
        return self.in_order(4096)

    def cells(self, places: Tensor) -> list[tuple[str, dict[str, str]]]:
        """For the report, if rows can be put in words: where each is in its source, and its values by name."""
        return []

    def own_batches(self, seed: int) -> Iterator[tuple[Inputs, Tensor]]:
        """With `own_steps`: one epoch's prepared inputs and targets."""
        raise NotImplementedError

    @property
    def keys(self) -> Tensor | None:
        """The `row_keys` of the rows, if they stay the same."""
        return None

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes if the source's inputs do, so that a run is not resumed on other data."""

    @abstractmethod
    def read(self, batches: Sequence[Tensor], seed: int = 0) -> Iterator[Inputs]:
        """The prepared inputs for each tensor of places (B,). Any draws for batch n follow from `seed` + n."""


_BY_ROW = ("index", "targets", "weights", "groups", "times")


class TensorRows(Rows):
    """Rows held in memory, as one tensor or a dict of them."""

    def __init__(self, inputs: Inputs, targets: Tensor) -> None:
        super().__init__(targets)
        self.inputs = inputs
        self._digest = functools.cache(lambda: "".join(map(digest, tensors_of(inputs))))
        self._keys = functools.cache(lambda: row_keys(inputs))

    @property
    def keys(self) -> Tensor | None:
        return self._keys()[self._stored_at(self.index)]

    @property
    def digest(self) -> str:
        return self._digest()

    def resident_on(self, device: torch.device) -> Self:
        size = sum(tensor.nbytes for tensor in tensors_of(self.inputs))
        if device.type == "cuda" and size > torch.cuda.mem_get_info(device)[0] // 3:
            return self
        moved = copy.copy(self)
        moved.inputs = move_inputs(self.inputs, device)
        return moved

    def read(self, batches: Sequence[Tensor], seed: int = 0) -> Iterator[Inputs]:
        stored = self._stored_at(self.index[torch.cat(list(batches))]).to(tensors_of(self.inputs)[0].device)
        for places in stored.split([len(batch) for batch in batches]):
            yield map_inputs(partial(torch.index_select, dim=0, index=places), self.inputs)

    def _stored_at(self, index: Tensor) -> Tensor:
        return index


class ConvertedRows(TensorRows):
    """Other rows with new `inputs`, one for each. They keep their numbers, targets, weights and digest."""

    def __init__(self, rows: Rows, inputs: Inputs) -> None:
        if count_rows(inputs) != len(rows):
            raise UsageError(f"there are {count_rows(inputs):,} inputs for {len(rows):,} labels.")
        super().__init__(inputs, rows.targets)
        self.follow(rows)
        self._digest = functools.cache(lambda: rows.digest)
        self._place_of = torch.zeros(int(rows.index.max()) + 1, dtype=torch.long)
        self._place_of[rows.index] = torch.arange(len(rows))

    def _stored_at(self, index: Tensor) -> Tensor:
        return self._place_of[index]


def digest(tensor: Tensor) -> str:
    return f"{zlib.crc32(tensor.contiguous().numpy().data):08x}"


def target_digest(targets: Tensor) -> str:
    """Of amounts as float32, so that it does not depend on the type that they came in."""
    return digest(targets.float() if targets.is_floating_point() else targets)


def number_groups(labels: Any, rows: int) -> Tensor:
    """A row whose label is blank or missing is a group of its own."""
    if np.shape(labels) != (rows,):
        raise UsageError(f"the groups have shape {np.shape(labels)}, where one for each of {rows:,} rows is needed.")
    given = np.asarray(labels)
    texts = given.astype(str)
    blank = np.strings.strip(texts) == ""
    if given.dtype.kind != "U":
        blank |= np.isin(texts, ("nan", "None", "<NA>", "NaT"))
    numbers = np.unique(texts, return_inverse=True)[1]
    return torch.from_numpy(np.where(blank, rows + np.arange(rows), numbers))


def read_weights(weights: Any, rows: int, what: str) -> Tensor:
    array = as_array(weights, what)
    if array.shape != (rows,):
        raise UsageError(f"{what} has shape {array.shape}, where one weight for each of {rows:,} rows is needed.")
    tensor = as_tensor(array, what).float()
    if (tensor < 0).any():
        raise RowError(f"{what} is negative in row {{row}}.", int((tensor < 0).int().argmax()))
    if not tensor.any():
        raise UsageError(f"{what} is zero in every row.")
    return tensor
