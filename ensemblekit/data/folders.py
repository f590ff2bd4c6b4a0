"""Datasets from folders of image files."""

import collections
import os
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ensemblekit.data.dataset import Dataset
from ensemblekit.data.images import Images
from ensemblekit.data.labels import encode_labels
from ensemblekit.data.pictures import find_pictures, is_hidden, picture_form, read_picture, read_pictures, workers
from ensemblekit.data.rows import Rows
from ensemblekit.errors import UsageError

_PART_NAMES = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_SIDE_FOR_MIXED_SIZES = 64
_LARGEST_OWN_SIDE = 256
_BATCHES_AHEAD = 3


class FileRows(Rows):
    """Images of one `shape` (H, W, C): all decoded at once if `in_memory`, or else by workers as they are needed."""

    def __init__(self, paths: list[Path], targets: Tensor, shape: tuple[int, ...], *, in_memory: bool) -> None:
        super().__init__(targets)
        self._paths, self._shape = paths, shape
        self._pixels = torch.empty(len(paths), *shape, dtype=torch.uint8) if in_memory else None
        self._digest = self._read_all()

    @property
    def digest(self) -> str:
        return self._digest

    def raw(self) -> Iterator[Any]:
        yield [self._paths[row] for row in self.index.tolist()]

    def read(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        if self._pixels is not None:
            yield from (self._pixels.index_select(0, self.index[batch]) for batch in batches)
            return
        ahead: collections.deque[list[Future[np.ndarray]]] = collections.deque()
        with workers() as pool:
            for number in range(len(batches) + _BATCHES_AHEAD):
                if number < len(batches):
                    rows = self.index[batches[number]].tolist()
                    ahead.append([pool.submit(read_picture, self._paths[row], self._shape) for row in rows])
                if number >= _BATCHES_AHEAD:
                    yield torch.from_numpy(np.stack([picture.result() for picture in ahead.popleft()]))

    def _read_all(self) -> str:
        """Even a streamed set is read once, so that a damaged file is named before training."""
        checksum = 0
        for start in range(0, len(self._paths), 256):
            pixels = read_pictures(self._paths[start : start + 256], self._shape)
            checksum = zlib.crc32(pixels.data, checksum)
            if self._pixels is not None:
                self._pixels[start : start + len(pixels)] = torch.from_numpy(pixels)
        return f"{checksum:08x}"


def dataset_from_folder(root: Path, side: int | None, memory_bytes: float) -> Dataset:
    files = {part: _files_by_class(folder) for part, folder in _parts(root).items()}
    task, targets = encode_labels({part: list(found.values()) for part, found in files.items()}, "classification")
    shape = _stored_shape([path for found in files.values() for path in found], side)
    in_memory = sum(map(len, files.values())) * np.prod(shape) <= memory_bytes
    rows = {
        part: FileRows(list(found), own, shape, in_memory=bool(in_memory))
        for (part, found), own in zip(files.items(), targets, strict=True)
    }
    return Dataset(
        task=task, preprocessing=Images(shape), train=rows["train"], validation=rows.get("val"), test=rows.get("test")
    )


def _subfolders(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name))
    except OSError as error:
        raise UsageError(f"the folder {folder} cannot be read: {error.strerror}.") from None


def _parts(root: Path) -> dict[str, Path]:
    """A folder called train is a part if it has classes below it; otherwise it is a class, beside car and bus."""
    folders = _subfolders(root)
    parts = {_PART_NAMES[folder.name.lower()]: folder for folder in folders if folder.name.lower() in _PART_NAMES}
    if "train" not in parts or not _subfolders(parts["train"]):
        if len(parts) == len(folders) > 1:
            raise UsageError(f"{root} has {', '.join(f.name for f in folders)}, but no train/ with a folder per class.")
        return {"train": root}
    if others := [folder.name for folder in folders if folder not in parts.values() and find_pictures(folder)]:
        raise UsageError(f"{root} has {others[0]}/ beside train/. Only val/ and test/ may stand there, one of each.")
    return parts


def _files_by_class(folder: Path) -> dict[Path, str]:
    files: dict[Path, str] = {}
    for own in _subfolders(folder):
        # macOS stores accents apart from their letters, and a name need not be valid UTF-8 at all.
        name = unicodedata.normalize("NFC", os.fsencode(own.name).decode(errors="replace"))
        files |= dict.fromkeys(find_pictures(own), name)
    if not files:
        raise UsageError(f"{folder} needs a folder of images for each class, and has none.")
    return files


def _stored_shape(paths: list[Path], side: int | None) -> tuple[int, int, int]:
    with workers() as pool:
        sizes, greys = zip(*set(pool.map(picture_form, paths)), strict=True)
    height, width = sizes[0]
    if side or len(set(sizes)) > 1 or max(height, width) > _LARGEST_OWN_SIDE:
        height = width = side or _SIDE_FOR_MIXED_SIZES
    return height, width, 1 if all(greys) else 3
