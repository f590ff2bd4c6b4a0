"""From raw inputs to what members take. Training and prediction share it, and it is saved with the model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ensemblekit.data.array_files import ArrayFile
from ensemblekit.data.rows import Rows
from ensemblekit.errors import UsageError

_ROWS_FOR_STATISTICS = 10_000


class Preprocessing(nn.Module, ABC):
    """`prepare` makes the compact tensor that rows are stored as, and `forward` makes members' inputs of that."""

    kind: ClassVar[str]
    input_shape: tuple[int, ...]

    @property
    def reads(self) -> str:
        """The kind of raw input that it takes."""
        return self.kind

    def description(self) -> dict[str, Any]:
        return {"kind": self.kind, "settings": self.settings()}

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The arguments that make this object again, as JSON."""

    @abstractmethod
    def prepare(self, raw: Any, size: int) -> Iterator[Tensor]:
        """Raw inputs as prepared batches of at most `size` rows. Raises UsageError for what the model cannot take."""

    @abstractmethod
    def example(self) -> Tensor:
        """A prepared batch of two rows."""

    @abstractmethod
    def fit(self, rows: Rows) -> None:
        """Learn what is needed from the training rows."""


class Standardised(Preprocessing):
    """Numbers of one `shape` per row, standardised by their last axis."""

    kind = "array"
    gain: Tensor
    offset: Tensor
    magnitudes: Tensor
    eight_bit: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = self.input_shape = tuple(shape)
        self.register_buffer("gain", torch.ones(shape[-1]))
        self.register_buffer("offset", torch.zeros(shape[-1]))
        self.register_buffer("magnitudes", torch.tensor([0.0, torch.inf]))
        self.register_buffer("eight_bit", torch.tensor(False))

    def settings(self) -> dict[str, Any]:
        return {"shape": self.shape}

    def example(self) -> Tensor:
        return torch.zeros(2, *self.shape, dtype=torch.uint8 if self.eight_bit else torch.float32)

    def forward(self, prepared: Tensor) -> Tensor:
        return (prepared.float() - self.offset) * self.gain

    def fit(self, rows: Rows) -> None:
        sample = rows.subset(torch.linspace(0, len(rows) - 1, min(len(rows), _ROWS_FOR_STATISTICS)).long())
        count, mean, spread, magnitudes = 0, torch.zeros(1), torch.zeros(1), []
        for batch in sample.in_order(max(1, 2**18 // int(np.prod(self.shape)))):
            values = batch.cpu().flatten(0, -2).double()
            variance, batch_mean = torch.var_mean(values, 0, correction=0)
            shift, share = batch_mean - mean, len(values) / (count + len(values))
            count, mean = count + len(values), mean + shift * share
            spread = spread + variance * len(values) + shift.square() * len(values) * (1 - share)
            self.eight_bit.fill_(batch.dtype == torch.uint8)
            magnitudes.append(_magnitudes(batch.cpu()))
        deviation = (spread / count).sqrt()
        self.offset.copy_(mean)
        self.gain.copy_(torch.where(deviation > 1e-7 * self.offset.abs(), 1 / deviation, 1.0))
        seen = torch.cat(magnitudes)
        self.magnitudes.copy_(torch.stack([seen.quantile(0.01), seen.max()]))

    def prepare(self, raw: Any, size: int) -> Iterator[Tensor]:
        array = raw if isinstance(raw, ArrayFile) else as_array(raw, "the input")
        self._check_shape(array.shape)
        starts = range(0, array.shape[0], size)
        parts = array.batches(size) if isinstance(array, ArrayFile) else (array[n : n + size] for n in starts)
        for start, part in zip(starts, parts, strict=True):
            batch = as_tensor(part.reshape(-1, *self.shape), "the input", first_row=start)
            self._check_scale(batch)
            yield batch

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[1:] != self.shape:
            wanted = ", ".join(map(str, self.shape))
            raise UsageError(f"the input has shape {shape}, but the model takes (rows, {wanted}).")

    def _check_scale(self, batch: Tensor) -> None:
        low, high = self.magnitudes.tolist()
        if batch.dtype == torch.uint8 and high > 25.5 and low < 2550:
            return  # Dark pictures are small numbers on the right scale.
        typical = float(_magnitudes(batch).median())
        if typical > 10 * high or 0 < typical < low / 10:
            raise UsageError(
                f"the input is on another scale than the training rows: its rows reach about {typical:.3g}, and "
                f"theirs reached {low:.3g} to {high:.3g}. Pass raw values; the model scales them itself."
            )


def as_array(raw: Any, what: str) -> np.ndarray:
    try:
        return np.asarray(raw.detach().cpu() if isinstance(raw, Tensor) else raw)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{what} is not an array of one shape: {error}") from None


def as_tensor(array: np.ndarray, what: str, first_row: int = 0) -> Tensor:
    """uint8 stays as it is, and other numbers become finite float32."""
    if array.dtype.kind not in "buif":
        raise UsageError(f"{what} must hold numbers, but its type is {array.dtype}.")
    with np.errstate(over="ignore"):
        array = np.require(array, np.uint8 if array.dtype == np.uint8 else np.float32, ["C", "W"])
    if array.dtype != np.uint8 and not (finite := np.isfinite(array)).all():
        row = first_row + int(np.argmin(finite.reshape(len(array), -1).all(1)))
        raise UsageError(f"{what} has NaN or an infinite value, first in row {row} (counting from 0).")
    return torch.from_numpy(array)


def _magnitudes(batch: Tensor) -> Tensor:
    return batch.flatten(1).abs().amax(1).float()
