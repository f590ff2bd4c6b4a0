"""Reading image files."""

from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ensemblekit.errors import UsageError

ENDINGS = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"}
)
_MODES = {1: "L", 3: "RGB"}


def find_pictures(folder: Path) -> list[Path]:
    """The image files at any depth, in order of name, less hidden files and folders."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in ENDINGS
        and path.is_file()
        and not any(is_hidden(part) for part in path.relative_to(folder).parts)
    )


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def read_picture(picture: str | PathLike[str] | Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """Upright, scaled to cover `shape` (H, W, C), and cut from the middle; as uint8."""
    height, width, channels = shape
    if channels not in _MODES:
        raise UsageError(f"the model takes {channels} channels, so it needs arrays and cannot read image files.")
    try:
        if isinstance(picture, Image.Image):
            image = _upright(picture, _MODES[channels])
        else:
            with Image.open(Path(picture)) as opened:
                opened.draft(None, (2 * max(height, width),) * 2)
                image = _upright(opened, _MODES[channels])
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{picture} cannot be read as an image: {error}") from None
    return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)).reshape(shape)


def _upright(image: Image.Image, mode: str) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow clips 16-bit grey to 255 rather than scale it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, whose range is unknown")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)
