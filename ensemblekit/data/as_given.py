"""Preprocessing for a caller's own modules, which expect their inputs as the caller has them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ensemblekit.data.preprocessing import Standardised, as_array
from ensemblekit.data.rows import Rows
from ensemblekit.errors import UsageError


class AsGiven(Standardised):
    """Token ids stay whole numbers, and may come in any length. Others become float32, with uint8 divided by 255."""

    kind = "as_given"

    def __init__(self, shape: tuple[int, ...], tokens: bool, divisor: float = 1.0) -> None:
        super().__init__(shape)
        self.tokens, self._divisor = tokens, divisor

    def settings(self) -> dict[str, Any]:
        return {"shape": self.shape, "tokens": self.tokens, "divisor": self._divisor}

    def example(self) -> Tensor:
        return super().example().long() if self.tokens else super().example()

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared.long() if self.tokens else prepared.float() / self._divisor

    def fit(self, rows: Rows) -> None:
        if not self.tokens:
            super().fit(rows)

    def prepare(self, raw: Any, size: int) -> Iterator[Tensor]:
        if not self.tokens:
            yield from super().prepare(raw, size)
            return
        ids = as_array(raw, "the input")
        if ids.dtype.kind not in "iu" or ids.ndim != len(self.shape) + 1:
            raise UsageError(
                f"the model takes rows of whole numbers, but the input is {ids.dtype} of shape {ids.shape}."
            )
        for start in range(0, len(ids), size):
            yield torch.from_numpy(ids[start : start + size].astype(np.int64))
