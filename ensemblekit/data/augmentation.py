"""Random flips, crops and zooms of a whole batch of images, as stored: (B, H, W, C)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ensemblekit.contracts.seeds import generator
from ensemblekit.contracts.train import Augment


class Draws(NamedTuple):
    """What is to be done to each of some images; None for a kind of change that is not asked for."""

    changes: Tensor | None
    zooms: Tensor | None

    @classmethod
    def of(cls, augment: Augment, rows: int, random: torch.Generator) -> "Draws":
        changes = draw_changes(augment, rows, random) if augment.flip or augment.crop else None
        return cls(changes, draw_zooms(augment, rows, random) if augment.zoom < 1 else None)

    @classmethod
    def of_view(cls, augment: Augment, view: int, rows: Sequence[int]) -> "Draws":
        """They follow from the rows' numbers alone. Every second view is mirrored, so that none is spent twice."""
        each = [cls.of(augment, 1, generator("view", view, row)) for row in rows]
        changes = [own.changes for own in each if own.changes is not None]
        zooms = [own.zooms for own in each if own.zooms is not None]
        for change in changes:
            change[:, 0] = view % 2 * augment.flip
        return cls(torch.cat(changes) if changes else None, torch.cat(zooms) if zooms else None)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Draws":
        return Draws(*(None if own is None else change(own) for own in self))

    def apply(self, images: Any, augment: Augment, preprocess: Callable[[Any], Any]) -> Any:
        """From stored images to changed and preprocessed ones."""
        images = preprocess(images if self.changes is None else apply_changes(images, self.changes, augment))
        return images if self.zooms is None else apply_zooms(images, self.zooms)


def draw_changes(augment: Augment, rows: int, random: torch.Generator) -> Tensor:
    """For each row, whether to flip it and the top and left of its crop: (rows, 3)."""
    flips = torch.randint(1 + augment.flip, (rows, 1), generator=random)
    return torch.cat([flips, torch.randint(2 * augment.crop + 1, (rows, 2), generator=random)], 1)


def draw_zooms(augment: Augment, rows: int, random: torch.Generator) -> Tensor:
    """For each row, the affine map (2, 3) to a part whose sides are in a ratio between 3:4 and 4:3."""
    area, ratio, *place = torch.rand(4, rows, generator=random, dtype=torch.float32)
    side, stretch = (augment.zoom + (1 - augment.zoom) * area).sqrt(), (4 / 3) ** (ratio - 0.5)
    sides = torch.stack([side * stretch, side / stretch], 1).clamp_max(1)
    return torch.cat([sides.diag_embed(), ((2 * torch.stack(place, 1) - 1) * (1 - sides))[..., None]], 2)


def apply_zooms(images: Tensor, zooms: Tensor) -> Tensor:
    """This one takes preprocessed images (B, C, H, W)."""
    grid = torch.nn.functional.affine_grid(zooms, list(images.shape), align_corners=False)
    zoomed = torch.nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return zoomed.contiguous(memory_format=torch.channels_last)


def apply_changes(images: Tensor, changes: Tensor, augment: Augment) -> Tensor:
    """Lays each image, and its mirror image, on a padded sheet and copies the crop's lines from there."""
    count, height, width, channels = images.shape
    pad = augment.crop
    sheets = images.new_zeros(1 + augment.flip, count, height + 2 * pad, width + 2 * pad, channels)
    inner = sheets[:, :, pad : pad + height, pad : pad + width]
    inner[0] = images
    if augment.flip:
        mirror = torch.arange(width * channels, device=images.device).view(width, channels).flip(0).flatten()
        lines = images.reshape(-1, width * channels)
        inner[1] = lines.gather(1, mirror.expand_as(lines)).view(images.shape)

    flip, top, left = changes.unbind(1)
    sheet = flip * count + torch.arange(count, device=images.device)
    line = (sheet * sheets.shape[2] + top)[:, None] + torch.arange(height, device=images.device)
    first_pixel = line * sheets.shape[3] + left[:, None]
    windows = sheets.flatten().unfold(0, width * channels, channels)
    return windows.index_select(0, first_pixel.flatten()).view(images.shape)
