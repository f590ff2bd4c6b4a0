"""Preprocessing for images, which are stored as (H, W, C)."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ensemblekit.data.pictures import read_picture
from ensemblekit.data.preprocessing import Standardised
from ensemblekit.errors import UsageError


class Images(Standardised):
    """Takes arrays (B, H, W, C), or (B, H, W) for one channel, and lists of image files or PIL images of any size."""

    kind = "images"

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        height, width, channels = shape
        self.input_shape = (channels, height, width)

    def forward(self, prepared: Tensor) -> Tensor:
        """To (B, C, H, W), with channels-last strides."""
        # Whole image rows at a time: an axis of three channels is too short for vector instructions.
        width = self.shape[1]
        lines = prepared.flatten(2).to(torch.float32, copy=True)
        lines.sub_(self.offset.expand(width, -1).flatten()).mul_(self.gain.expand(width, -1).flatten())
        return lines.view(prepared.shape).permute(0, 3, 1, 2)

    def prepare(self, raw: Any, size: int) -> Iterator[Tensor]:
        pictures = raw if isinstance(raw, list | tuple) else [raw]
        if not pictures or not isinstance(pictures[0], str | PathLike | Image.Image):
            yield from super().prepare(raw, size)
            return
        for start in range(0, len(pictures), size):
            batch = np.stack([read_picture(picture, self.shape) for picture in pictures[start : start + size]])
            yield from super().prepare(batch, size)

    def _with_row_axis(self, array: np.ndarray) -> np.ndarray:
        if self.shape[2] == 1 and array.shape[1:] == self.shape[:2]:
            return array[..., None]
        if array.shape[1:] == self.input_shape != self.shape:
            raise UsageError(f"the input has shape {array.shape}, with channels first; the model takes them last.")
        return super()._with_row_axis(array)
