"""What the preprocessings of plain arrays share: reading them, and refusing what would be misread."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ensemblekit.contracts.arrays import as_array, as_tensor
from ensemblekit.contracts.errors import RowError, UsageError, numbering_rows, suggest
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.contracts.rows import Rows
from ensemblekit.data.array_files import ArrayFile

_ROWS_FOR_STATISTICS = 10_000
# A row of fewer numbers may be all near zero by chance.
_FEWEST_NUMBERS_TO_BE_TOO_SMALL = 64


class ArrayInputs(Preprocessing):
    """Numbers of one `shape` for each row. If training saw a data frame, `columns` are its columns' names."""

    magnitudes: Tensor
    eight_bit: Tensor

    def __init__(self, shape: Sequence[int], columns: Sequence[str] | None = None) -> None:
        super().__init__()
        self.shape = self.input_shape = tuple(shape)
        self.columns = columns
        self.register_buffer("magnitudes", torch.tensor([0.0, torch.inf]))
        self.register_buffer("eight_bit", torch.tensor(False))

    def settings(self) -> dict[str, Any]:
        return {"shape": self.shape} | ({"columns": self.columns} if self.columns else {})

    def example(self) -> Tensor:
        return torch.zeros(2, *self.shape, dtype=torch.uint8 if self.eight_bit else torch.float32)

    def fit(self, rows: Rows) -> None:
        magnitudes = []
        for batch in self._sample(rows):
            self.eight_bit.fill_(batch.dtype == torch.uint8)
            magnitudes.append(_numbers(batch).abs().amax(1).float())
        seen = torch.cat(magnitudes)
        self.magnitudes.copy_(torch.stack([seen.quantile(0.01), seen.max()]))

    def prepare(self, raw: Any, size: int) -> Iterator[Tensor]:
        start = 0
        for part in self._parts(self._by_name(raw), size):
            with numbering_rows(range(start, start + len(part))):
                batch = self._tensor(part)
                self._check_scale(batch)
            start += len(part)
            yield batch

    def _sample(self, rows: Rows) -> Iterator[Tensor]:
        sample = rows.subset(torch.linspace(0, len(rows) - 1, min(len(rows), _ROWS_FOR_STATISTICS)).long())
        for batch in sample.in_order(max(1, 2**18 // math.prod(self.shape))):
            assert isinstance(batch, Tensor)
            yield batch.cpu()

    def _by_name(self, raw: Any) -> Any:
        if not (self.columns and hasattr(raw, "columns")):
            return raw
        found = {str(name): name for name in raw.columns}
        if missing := [name for name in self.columns if name not in found]:
            raise UsageError(f"the input has no column {missing[0]!r}. {suggest(missing[0], found, 'It has')}")
        return frame_values(raw, [found[name] for name in self.columns])

    def _parts(self, raw: Any, size: int) -> Iterator[np.ndarray]:
        if isinstance(raw, ArrayFile):
            self._check_shape(raw.shape)
            return raw.batches(size)
        array = raw.tocsr() if hasattr(raw, "tocsr") else as_numbers(raw, "the input")
        self._check_shape(array.shape)
        return (as_array(array[start : start + size], "the input") for start in range(0, array.shape[0], size))

    def _tensor(self, part: np.ndarray) -> Tensor:
        return as_tensor(part.reshape(-1, *self.shape), "the input")

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if not shape or shape[1:] != self.shape:
            wanted = ", ".join(map(str, self.shape))
            raise UsageError(f"the input has shape {shape}, but the model takes (rows, {wanted}).")

    def _check_scale(self, batch: Tensor) -> None:
        """Each row is judged alone, so that its answer or refusal never depends on the others."""
        low, high = self.magnitudes.tolist()
        if batch.dtype == torch.uint8 and high > 51:
            return
        sizes = _numbers(batch).abs()
        largest = sizes.amax(1)
        odd = largest > 5 * (high or math.inf)
        if odd.any():
            odd &= sizes.float().mean(1) > 5 * high
        if sizes.shape[1] >= _FEWEST_NUMBERS_TO_BE_TOO_SMALL and (small := largest < low / 20).any():
            odd |= small & (sizes.float().frac() != 0).any(1)  # A dark picture is small whole numbers.
        if odd.any():
            row = int(odd.int().argmax())
            raise RowError(
                f"the input is on another scale than the training rows: row {{row}} reaches {largest[row]:.3g}, and "
                f"they reached {low:.3g} to {high:.3g}. Pass raw values; the model scales them itself.",
                row,
            )


def as_numbers(raw: Any, what: str) -> np.ndarray:
    return frame_values(raw, list(raw.columns)) if column_names(raw) else as_array(raw, what)


def column_names(raw: Any) -> list[str] | None:
    """Those of a data frame, unless they are just its columns' numbers."""
    names = list(getattr(raw, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) and len(set(names)) == len(names) else None


def frame_values(frame: Any, names: Sequence[Any]) -> np.ndarray:
    columns = [as_array(frame[name], f"the column {name!r}") for name in names]
    for name, column in zip(names, columns, strict=True):
        if column.dtype.kind not in "buif":
            raise UsageError(f"the column {name!r} must hold numbers, but its type is {column.dtype}.")
    return np.stack(columns, 1)


def _numbers(batch: Tensor) -> Tensor:
    return batch.reshape(len(batch), -1)
