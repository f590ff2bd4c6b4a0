"""Preprocessing for a caller's own modules, which expect their inputs as the caller has them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ensemblekit.contracts.arrays import as_array, as_tensor
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.rows import Rows
from ensemblekit.data.array_inputs import ArrayInputs
from ensemblekit.data.pictures import is_picture_list, picture_planes

DTYPES = {"float32": torch.float32, "int64": torch.int64, "bool": torch.bool}


class AsGiven(ArrayInputs):
    """Rows may differ from `shape` in their sizes, as series do. PIL images become (C, H, W).

    dtype: what modules get. "int64" is for token ids and lengths, and "bool" for masks.
    divisor: 255 if training saw uint8.
    varies: the training rows came in several sizes.
    """

    kind = "as_given"

    def __init__(
        self,
        shape: Sequence[int],
        dtype: str = "float32",
        divisor: float = 1.0,
        varies: bool = False,
        columns: Sequence[str] | None = None,
    ) -> None:
        super().__init__(shape, columns)
        self.dtype, self._divisor, self._varies = dtype, divisor, varies
        self.free_axes = varies or dtype != "float32"

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"dtype": self.dtype, "divisor": self._divisor, "varies": self._varies}

    def example(self) -> Tensor:
        # Ones serve as ids, as lengths and as masks.
        return super().example() if self.dtype == "float32" else torch.ones(2, *self.shape, dtype=DTYPES[self.dtype])

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared.float() / self._divisor if self.dtype == "float32" else prepared.to(DTYPES[self.dtype])

    def fit(self, rows: Rows) -> None:
        # A loader shows one batch only, which says too little of the others' scale.
        if self.dtype == "float32" and not rows.own_steps:
            super().fit(rows)
        else:
            self.eight_bit.fill_(self._divisor == 255)

    def _parts(self, raw: Any, size: int) -> Iterator[np.ndarray]:
        if is_picture_list(raw):
            if self._divisor != 255:
                raise UsageError(
                    "the model trained on tensors, and not on PIL images or files. Pass the pictures through the "
                    "transform that the training rows had."
                )
            grey = self.shape[:1] == (1,)
            raw = [picture_planes(picture, grey=grey) for picture in raw]
        if not is_ragged(raw):
            yield from super()._parts(raw, size)
            return
        # Padding could change a row's answer, so only rows of one shape go together.
        for _, alike in itertools.groupby(raw, np.shape):
            yield from super()._parts(np.stack([as_array(row, "the input") for row in alike]), size)

    def _tensor(self, part: np.ndarray) -> Tensor:
        if self.dtype == "float32":
            return as_tensor(part, "the input")
        if part.dtype.kind not in "biu":
            raise UsageError(f"the model takes rows of whole numbers, but the input is {part.dtype}.")
        return torch.from_numpy(part.astype(self.dtype))

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        """The module decides which sizes it can take. Where one is 1, though, it would broadcast without a word."""
        sizes = zip(shape[1:], self.shape, strict=False)
        if len(shape) != len(self.shape) + 1 or not (self.free_axes or all((a == 1) == (b == 1) for a, b in sizes)):
            super()._check_shape(shape)

    def _check_scale(self, batch: Tensor) -> None:
        if self.dtype == "float32":
            super()._check_scale(batch)


def is_ragged(raw: Any) -> bool:
    """Whether it is a list of rows that differ in shape."""
    if not isinstance(raw, list | tuple) or not raw:
        return False
    if isinstance(raw[0], list):
        return len({len(row) if isinstance(row, list) else None for row in raw}) > 1
    return len({getattr(row, "shape", getattr(row, "size", None)) for row in raw}) > 1
