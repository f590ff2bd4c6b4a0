"""Reading image files."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps

from ensemblekit.contracts import limits
from ensemblekit.contracts.errors import UsageError

Picture = str | PathLike[str] | Image.Image

# HEIC is listed so that such photos are named as unreadable, rather than passed over.
_ENDINGS = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".ppm",
    ".pgm",
    ".heic",
}
_MODES = {1: "L", 3: "RGB"}


def find_pictures(folder: Path) -> list[Path]:
    """The image files at any depth, in order of name, less hidden files and folders."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _ENDINGS
        and not path.is_dir()
        and not any(is_hidden(part) for part in path.relative_to(folder).parts)
    )


def is_picture_list(raw: Any) -> bool:
    """Whether it is a list, an array or a column of PIL images or paths."""
    listed = isinstance(raw, list | tuple) or len(getattr(raw, "shape", ())) == 1
    return listed and isinstance(next(iter(raw), None), str | PathLike | Image.Image)


def has_picture_ending(picture: Picture) -> bool:
    return isinstance(picture, Image.Image) or Path(picture).suffix.lower() in _ENDINGS


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def workers() -> ThreadPoolExecutor:
    """Pillow decodes without the interpreter lock, so threads serve."""
    return ThreadPoolExecutor(torch.get_num_threads())


def picture_form(picture: Picture) -> tuple[tuple[int, int], bool]:
    """Its upright height and width, and whether it is stored as grey."""
    with _opened(picture) as image:
        # Pillow turns a TIFF as it opens it. To find a PNG's tag it decodes the whole file, which a square is spared.
        may_turn = image.format != "TIFF" and image.width != image.height
        sideways = may_turn and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        size = (image.width, image.height) if sideways else (image.height, image.width)
        return size, image.mode in ("1", "L", "LA") or image.mode.startswith("I")


def read_pictures(pictures: Sequence[Picture], shape: tuple[int, ...]) -> np.ndarray:
    with workers() as pool:
        return np.stack(list(pool.map(lambda picture: read_picture(picture, shape), pictures)))


def read_picture(picture: Picture, shape: tuple[int, ...]) -> np.ndarray:
    """Upright, scaled to cover `shape` (H, W, C), and cut from the middle; as uint8."""
    height, width, channels = shape
    if channels not in _MODES:
        raise UsageError(f"the model takes {channels} channels, so it needs arrays and cannot read image files.")
    with _opened(picture) as opened:
        if opened is not picture:
            opened.draft(None, (2 * max(height, width),) * 2)  # A JPEG decodes faster at a fraction of its size.
        image = _upright(opened, _MODES[channels])
    return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)).reshape(shape)


def picture_planes(picture: Picture, *, grey: bool) -> np.ndarray:
    """Upright and at its own size, as uint8 (C, H, W)."""
    with _opened(picture) as opened:
        return np.atleast_3d(np.asarray(_upright(opened, "L" if grey else "RGB"))).transpose(2, 0, 1)


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    try:
        if isinstance(picture, Image.Image):
            yield picture
            return
        with Image.open(Path(picture)) as image:
            if image.width * image.height > limits.PIXELS_PER_IMAGE:
                raise ValueError(f"it has more than {limits.PIXELS_PER_IMAGE:,} pixels")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{picture} cannot be read as an image: {error}") from None


def _upright(image: Image.Image, mode: str) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow clips 16-bit grey to 255 rather than scale it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, whose range is unknown")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)
