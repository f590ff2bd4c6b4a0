"""Random flips and crops of a whole batch of stored images (B, H, W, C)."""

import torch
from torch import Tensor

from ensemblekit.recipe.schema import Augment


def draw_changes(augment: Augment, rows: int, random: torch.Generator) -> Tensor:
    """For each row, whether to flip it and the top and left of its crop: (rows, 3)."""
    flips = torch.randint(1 + augment.flip, (rows, 1), generator=random)
    return torch.cat([flips, torch.randint(2 * augment.crop + 1, (rows, 2), generator=random)], 1)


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
