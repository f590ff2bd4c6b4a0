"""Preprocessing for images, which are stored as (H, W, C)."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ensemblekit.contracts.errors import UsageError, numbering_rows
from ensemblekit.contracts.rows import Rows
from ensemblekit.data.pictures import is_picture_list, read_pictures
from ensemblekit.data.standardised import Standardised


class Images(Standardised):
    """Takes arrays (B, H, W, C), or (B, H, W) for one channel, and lists of image files or PIL images of any size.

    side: members get squares of this size, whatever the stored one.
    pixels: members get values from 0 to 1, and standardise them themselves.
    """

    kind = "images"

    def __init__(self, shape: tuple[int, ...], side: int | None = None, pixels: bool = False) -> None:
        super().__init__(shape)
        height, width, channels = shape
        self.input_shape = (channels, side or height, side or width)
        self._side, self._pixels = side, pixels

    @property
    def input_rule(self) -> str:
        return (
            "Images (batch, height, width, channels), raw pixels, grey or RGB. Turn a photo upright, lay it on white, "
            "scale it (bicubic) until it covers the size, and cut that from the middle."
        )

    def settings(self) -> dict[str, Any]:
        return {"shape": self.shape, "side": self._side, "pixels": self._pixels}

    def fit(self, rows: Rows) -> None:
        super().fit(rows)
        if self._pixels:
            self.offset.zero_()
            self.gain.fill_(1 / 255 if self.eight_bit or self.magnitudes[1] > 1 else 1)
            if self.magnitudes[1] > 255 or next(self._sample(rows)).min() < 0:
                raise UsageError("a pretrained learner needs raw pixels, from 0 to 255 or from 0 to 1.")

    def deciding_tensors(self) -> list[Tensor]:
        return [self.offset, self.gain]

    def forward(self, prepared: Tensor) -> Tensor:
        """To (B, C, H, W), with channels-last strides."""
        # Whole image rows at a time: an axis of three channels is too short for vector instructions.
        height, width, channels = self.shape
        lines = prepared.flatten(2).to(torch.float32, copy=True)
        lines.sub_(self.offset.expand(width, -1).flatten()).mul_(self.gain.expand(width, -1).flatten())
        images = lines.view(-1, height, width, channels).permute(0, 3, 1, 2)
        if self.input_shape[1:] == (height, width):
            return images
        shrinks = self.input_shape[1] < max(height, width)
        return torch.nn.functional.interpolate(images, self.input_shape[1:], mode="bilinear", antialias=shrinks)

    def prepare(self, raw: Any, size: int) -> Iterator[Tensor]:
        single = isinstance(raw, str | PathLike | Image.Image)
        if not (single or is_picture_list(raw)):
            yield from super().prepare(raw, size)
            return
        pictures = [raw] if single else list(raw)
        for start in range(0, len(pictures), size):
            with numbering_rows(range(start, start + size)):
                yield from super().prepare(read_pictures(pictures[start : start + size], self.shape), size)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        height, width, channels = self.shape
        if shape[1:] == (channels, height, width) != self.shape:
            raise UsageError(f"the input has shape {shape}, with channels first; the model takes them last.")
        if (*shape[1:], 1) != self.shape:
            super()._check_shape(shape)
