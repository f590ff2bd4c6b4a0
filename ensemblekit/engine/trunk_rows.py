"""Rows whose trunks' outputs are made once and kept: in memory up to a limit, and in a temporary file past it."""

import copy
import json
import math
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import psutil
import torch
from torch import Tensor

from ensemblekit.contracts.errors import RunError
from ensemblekit.contracts.inputs import Inputs, map_inputs, move_inputs, shape_of, take_rows, tensors_of
from ensemblekit.contracts.rows import ConvertedRows, Rows, digest
from ensemblekit.model.builder import distinct_trunks
from ensemblekit.model.ensemble import Ensemble

_SHARE_OF_MEMORY = 0.25


class _Store:
    """The outputs of any rows of one source, by their numbers in it. A row's own first axis may vary in length."""

    def __init__(self, form: Inputs) -> None:
        self._form = form
        self._file = tempfile.SpooledTemporaryFile(int(psutil.virtual_memory().total * _SHARE_OF_MEMORY))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size = 0
        self.shapes: dict[int, list[torch.Size]] = {}
        self._starts: dict[int, int] = {}

    def write(self, row: int, tensors: Sequence[Tensor]) -> None:
        self._file.seek(start := self._size)
        try:
            self._size += sum(self._file.write(_bytes(tensor.contiguous())) for tensor in tensors)
        except OSError as error:
            raise RunError(
                f"the frozen trunk's outputs do not fit the memory, and cannot be kept in {tempfile.gettempdir()}: "
                f"{error.strerror}. Set the environment variable TMPDIR to a folder with more room."
            ) from None
        self._starts[row], self.shapes[row] = start, [tensor.shape for tensor in tensors]

    def read(self, rows: Sequence[int]) -> Inputs:
        """Shorter rows end in zeros."""
        batches = []
        for number, form in enumerate(tensors_of(self._form)):
            shapes = {self.shapes[row][number] for row in rows}
            make = form.new_empty if len(shapes) == 1 else form.new_zeros
            batches.append(make(len(rows), *max(shapes)))
        contents = [_bytes(batch) for batch in batches]
        for place, row in enumerate(rows):
            self._file.seek(self._starts[row])
            for batch, content, shape in zip(batches, contents, self.shapes[row], strict=True):
                start = place * len(content) // len(rows)
                self._file.readinto(content[start : start + math.prod(shape) * batch.itemsize])
        parts = iter(batches)
        return map_inputs(lambda _: next(parts), self._form)

    def padded_size(self) -> int:
        """The most bytes that all rows could take as one batch."""
        longest = (max(own) for own in zip(*self.shapes.values(), strict=True))
        sizes = (math.prod(shape) * form.itemsize for shape, form in zip(longest, tensors_of(self._form), strict=True))
        return sum(sizes) * len(self.shapes)


class TrunkRows(Rows):
    """The `prepared` rows, after the preprocessing and the trunks."""

    ready = True

    def __init__(self, prepared: Rows, store: _Store) -> None:
        super().__init__(prepared.targets)
        self.follow(prepared)
        self.prepared, self._store = prepared, store
        self._on_device: Rows | None = None

    @property
    def digest(self) -> str:
        return self.prepared.digest

    def subset(self, places: Tensor) -> Self:
        part = super().subset(places)
        part.prepared = self.prepared.subset(places)
        part._on_device = None if self._on_device is None else self._on_device.subset(places)
        return part

    def resident_on(self, device: torch.device) -> Self:
        room = torch.cuda.mem_get_info(device)[0] // 3 if device.type == "cuda" else math.inf
        if device.type == "cpu" or self._store.padded_size() > min(room, psutil.virtual_memory().available / 3):
            return self
        moved = copy.copy(self)
        moved._on_device = ConvertedRows(self, self._store.read(self.index.tolist())).resident_on(device)
        return moved

    def read(self, batches: Sequence[Tensor], seed: int = 0) -> Iterator[Inputs]:
        if self._on_device is not None:
            return self._on_device.read(batches)
        return (self._store.read(self.index[batch].tolist()) for batch in batches)


@torch.no_grad()
def through_trunks(rows: Rows, ensemble: Ensemble, progressed: Callable[[int, int], None]) -> Rows:
    """The rows as they are if they change from epoch to epoch, or vary in a shape that the models would notice.

    Runs on the same source, as those of a comparison are, share what is kept.
    """
    padded = not ensemble.trunks.beside and all(trunk.padded for trunk in distinct_trunks(ensemble.learners))
    if not (len(ensemble.trunks) and len(rows)) or rows.random or rows.own_steps:
        return rows
    on_cpu = partial(move_inputs, device=torch.device("cpu"))
    form = on_cpu(ensemble.model_inputs(ensemble.preprocessing.example()))
    if (key := _key(ensemble)) not in rows.kept:
        rows.kept.clear()
        rows.kept[key] = _Store(form)
    store: _Store = rows.kept[key]
    lacking = rows.subset(torch.tensor([row not in store.shapes for row in rows.index.tolist()]).nonzero()[:, 0])
    numbers, done = lacking.index.tolist(), 0
    for prepared in lacking.in_order(ensemble.batch_size):
        batch = on_cpu(ensemble.model_inputs(prepared))
        if not padded and shape_of(batch) != shape_of(form):
            return rows
        for place in range(len(tensors_of(batch)[0])):
            tensors = tensors_of(take_rows(batch, place))
            store.write(numbers[done], list(map(_without_padding, tensors)) if padded else tensors)
            done += 1
        progressed(done, len(numbers))
    return TrunkRows(rows, store)


def _key(ensemble: Ensemble) -> str:
    """Of all that the outputs depend on, besides the rows."""
    weights = [*ensemble.preprocessing.state_dict().values(), *ensemble.trunks.state_dict().values()]
    sums = [digest(tensor.cpu()) for tensor in weights]
    trunks = repr(distinct_trunks(ensemble.learners))
    return json.dumps([trunks, ensemble.trunks.beside, ensemble.preprocessing.description(), sums])


def _without_padding(row: Tensor) -> Tensor:
    filled = row.reshape(len(row), -1).ne(0).any(1).nonzero()
    return row[: int(filled[-1]) + 1 if len(filled) else 1]


def _bytes(tensor: Tensor) -> Any:
    return tensor.view(-1).view(torch.uint8).numpy().data
