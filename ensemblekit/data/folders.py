"""Datasets from folders or lists of image files."""

import collections
import math
import os
import unicodedata
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ensemblekit.contracts.dataset import Dataset, dataset_of
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.row_keys import row_keys
from ensemblekit.contracts.rows import Rows
from ensemblekit.contracts.tasks.base import TaskKind
from ensemblekit.contracts.tasks.labels import encode_labels
from ensemblekit.data.images import Images
from ensemblekit.data.pictures import (
    Picture,
    find_pictures,
    is_hidden,
    picture_form,
    read_picture,
    read_pictures,
    workers,
)

_PART_NAMES = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_SIDE_FOR_MIXED_SIZES = 64
_LARGEST_OWN_SIDE = 256
_BATCHES_AHEAD = 3


class FileRows(Rows):
    """Images of one `shape` (H, W, C): all decoded at once if `in_memory`, or else by workers as they are needed."""

    def __init__(self, paths: Sequence[Picture], targets: Tensor, shape: tuple[int, ...], *, in_memory: bool) -> None:
        super().__init__(targets)
        self._paths, self._shape = paths, shape
        self._pixels = torch.empty(len(paths), *shape, dtype=torch.uint8) if in_memory else None
        self._keys = torch.empty(len(paths), dtype=torch.long)
        self._digest = self._read_all()

    @property
    def keys(self) -> Tensor:
        return self._keys[self.index]

    @property
    def digest(self) -> str:
        return self._digest

    def raw(self) -> Iterator[Any]:
        yield [self._paths[row] for row in self.index.tolist()]

    def cells(self, places: Tensor) -> list[tuple[str, dict[str, str]]]:
        """Each file's folder and name. The rest of its path may tell more than its owner wants a report to."""
        pictures = [self._paths[row] for row in self.index[places].tolist()]
        files = [Path(picture) for picture in pictures if isinstance(picture, str | os.PathLike)]
        return [("/".join(file.parts[-2:]), {}) for file in files] if len(files) == len(pictures) else []

    def read(self, batches: Sequence[Tensor], seed: int = 0) -> Iterator[Tensor]:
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
            self._keys[start : start + len(pixels)] = row_keys(torch.from_numpy(pixels))
            if self._pixels is not None:
                self._pixels[start : start + len(pixels)] = torch.from_numpy(pixels)
        return f"{checksum:08x}"


def dataset_from_folder(root: Path, side: int | None, memory_bytes: float) -> Dataset:
    files = {part: _files_by_class(folder) for part, folder in _parts(root).items()}
    pairs = {part: (list(found), list(found.values())) for part, found in files.items()}
    return dataset_from_pictures(pairs, "classification", side, memory_bytes)


def dataset_from_pictures(
    parts: Mapping[str, tuple[Sequence[Picture], Any]],
    kind: TaskKind | None,
    side: int | None,
    memory_bytes: float = 4e9,
) -> Dataset:
    """`parts` has "train", and perhaps "val" and "test": each some paths or PIL images, and their labels."""
    labels = encode_labels({f"the {part} labels": own for part, (_, own) in parts.items()}, kind)
    everything = [picture for pictures, _ in parts.values() for picture in pictures]
    shape = _stored_shape(everything, side)
    rows = {}
    for (part, (pictures, _)), targets in zip(parts.items(), labels.targets, strict=True):
        if len(pictures) != len(targets):
            raise UsageError(f"there are {len(pictures):,} images for {len(targets):,} labels.")
        rows[part] = FileRows(
            list(pictures), targets, shape, in_memory=len(everything) * math.prod(shape) <= memory_bytes
        )
    return dataset_of(labels, Images(shape), rows)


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


def _stored_shape(paths: list[Picture], side: int | None) -> tuple[int, int, int]:
    with workers() as pool:
        sizes, greys = zip(*set(pool.map(picture_form, paths)), strict=True)
    height, width = sizes[0]
    if side or len(set(sizes)) > 1 or max(height, width) > _LARGEST_OWN_SIDE:
        height = width = side or _SIDE_FOR_MIXED_SIZES
    return height, width, 1 if all(greys) else 3
