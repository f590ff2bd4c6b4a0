"""Where a trunk's outputs are kept: in memory up to a limit, and in a temporary file past it."""

import math
import tempfile
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import psutil
import torch
from torch import Tensor

from ensemblekit.contracts.errors import RunError
from ensemblekit.contracts.inputs import Inputs, map_inputs, tensors_of

_SHARE_OF_MEMORY = 0.25


class TrunkStore:
    """The outputs of rows, each under a key. A row's own first axis may vary in length."""

    def __init__(self, form: Inputs) -> None:
        self._form = form
        self._file = tempfile.SpooledTemporaryFile(int(psutil.virtual_memory().total * _SHARE_OF_MEMORY))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size = 0
        self.shapes: dict[Hashable, list[torch.Size]] = {}
        self._starts: dict[Hashable, int] = {}

    def write(self, row: Hashable, tensors: Sequence[Tensor]) -> None:
        self._file.seek(start := self._size)
        try:
            self._size += sum(self._file.write(_bytes(tensor.contiguous())) for tensor in tensors)
        except OSError as error:
            raise RunError(
                f"the frozen trunk's outputs do not fit the memory, and cannot be kept in {tempfile.gettempdir()}: "
                f"{error.strerror}. Set the environment variable TMPDIR to a folder with more room."
            ) from None
        self._starts[row], self.shapes[row] = start, [tensor.shape for tensor in tensors]

    def read(self, rows: Sequence[Hashable]) -> Inputs:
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


def _bytes(tensor: Tensor) -> Any:
    return tensor.view(-1).view(torch.uint8).numpy().data
