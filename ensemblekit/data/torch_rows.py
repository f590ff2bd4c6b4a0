"""A caller's Dataset or DataLoader as rows."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ensemblekit.contracts.arrays import as_array
from ensemblekit.contracts.errors import UsageError, numbering_rows
from ensemblekit.contracts.inputs import Inputs, count_rows, join_inputs, shape_of, take_rows
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.contracts.row_keys import row_keys
from ensemblekit.contracts.rows import Rows, target_digest
from ensemblekit.data.as_given import is_ragged
from ensemblekit.data.pictures import is_picture_list, picture_form, picture_planes
from ensemblekit.data.several import several_inputs
from ensemblekit.data.torch_items import unpack
from ensemblekit.data.torch_reading import own_order, reader_of


class Scan:
    """One pass over a Dataset or DataLoader, for its labels and for what its inputs are like.

    in_own_order: go by a DataLoader's own batches, as training will.
    """

    def __init__(self, data: Any, *, in_own_order: bool, workers: int | None) -> None:
        self.data = data
        self.reader = None if in_own_order and isinstance(data, DataLoader) else reader_of(data, workers)
        self.kept: list[Any] = []
        labels: list[np.ndarray] = []
        keys, shapes = [], set()
        for batch in self._batches(0):
            raw, own = unpack(batch)
            if not labels or not (self.reader or in_own_order):
                self.kept.append(raw)
            if not own.ndim or not len(own):
                raise UsageError("a batch needs rows, and a label for each.")
            labels.append(own)
            if (tensors := _tensors(raw, len(own))) is not None:
                keys.append(row_keys(tensors))
                shapes.add(repr(shape_of(tensors)))
        if not labels:
            raise UsageError("the data has no rows.")
        self.labels, self.sizes, self.varies = np.concatenate(labels), list(map(len, labels)), len(shapes) > 1
        self.keys = torch.cat(keys) if len(keys) == len(labels) else None
        if keys and self.reader:
            again = _tensors(unpack(next(self._batches(1)))[0], self.sizes[0])
            self.random = again is None or not torch.equal(keys[0], row_keys(again))
        else:
            self.random = False

    def _batches(self, seed: int) -> Iterator[Any]:
        return self.reader.read_all(seed) if self.reader else own_order(self.data, seed)


class DatasetRows(Rows):
    """A map-style Dataset, read anew each epoch so that its own random transforms work."""

    def __init__(self, scan: Scan, targets: Tensor, preprocessing: Preprocessing) -> None:
        super().__init__(targets)
        assert scan.reader is not None
        self._reader, self._preprocessing = scan.reader, preprocessing
        self._keys = None if scan.random else scan.keys
        self._digest = target_digest(targets)
        self.random = scan.random

    @property
    def keys(self) -> Tensor | None:
        return None if self._keys is None else self._keys[self.index]

    @property
    def digest(self) -> str:
        return self._digest

    def in_order(self, size: int) -> Iterator[Inputs]:
        return super().in_order(min(size, self._reader.most))

    def read(self, batches: Sequence[Tensor], seed: int = 0) -> Iterator[Inputs]:
        places = [self.index[batch].tolist() for batch in batches]
        for own, batch in zip(places, self._reader.read(places, seed), strict=True):
            with numbering_rows(own):
                prepared = prepare_whole(self._preprocessing, unpack(batch)[0])
            yield prepared


class BatchRows(Rows):
    """Prepared batches that came from a stream, and can only be read in their order."""

    def __init__(self, batches: Sequence[Inputs], targets: Tensor) -> None:
        super().__init__(targets)
        self._batches, self.own_steps = batches, len(batches)

    @property
    def digest(self) -> str:
        return target_digest(self.targets.sort(0).values)

    def in_order(self, size: int) -> Iterator[Inputs]:
        return iter(self._batches if len(self) else ())

    def read(self, batches: Sequence[Tensor], seed: int = 0) -> Iterator[Inputs]:
        """The first batch's rows stand in for any that are asked for; only samples are taken this way."""
        return (take_rows(self._batches[0], batch % count_rows(self._batches[0])) for batch in batches)


class LoaderRows(BatchRows):
    """A DataLoader to train on. Its sampler decides each epoch's batches.

    encode: from a batch's labels to its targets.
    """

    def __init__(
        self, scan: Scan, targets: Tensor, preprocessing: Preprocessing, encode: Callable[[np.ndarray], Tensor]
    ) -> None:
        super().__init__([prepare_whole(preprocessing, scan.kept[0])], targets)
        self._data, self._preprocessing, self._encode = scan.data, preprocessing, encode
        # Batch norm cannot train on a last batch of one row.
        self.own_steps = len(scan.sizes) - (scan.sizes[-1] == 1 < scan.sizes[0])

    def own_batches(self, seed: int) -> Iterator[tuple[Inputs, Tensor]]:
        for batch in itertools.islice(own_order(self._data, seed), self.own_steps):
            raw, labels = unpack(batch)
            yield prepare_whole(self._preprocessing, raw), self._encode(labels)


def prepare_whole(preprocessing: Preprocessing, raw: Any) -> Inputs:
    """Raw inputs as one batch."""
    batches = list(preprocessing.prepare(raw, 4096))
    if not batches:
        raise UsageError("the data has no rows.")
    if len({repr(shape_of(batch)) for batch in batches}) > 1:
        raise UsageError(
            "the rows differ in size, so they make no batch. Resize them, or pass a DataLoader whose collate_fn pads "
            "them into tensors."
        )
    return batches[0] if len(batches) == 1 else join_inputs(batches)


def _tensors(raw: Any, rows: int) -> Inputs | None:
    """Raw inputs as tensors, if they stack."""
    if (several := several_inputs(raw)) is not None:
        parts = {name: _tensors(part, rows) for name, part in several.items()}
        return None if any(part is None for part in parts.values()) else cast("Inputs", parts)
    if is_ragged(raw) or isinstance(raw, tuple):
        return None
    if is_picture_list(raw):
        raw = [picture_planes(picture, grey=picture_form(raw[0])[1]) for picture in raw]
    array = as_array(raw, "x")
    if array.dtype.kind not in "buif":
        return None
    if array.shape[:1] != (rows,):
        raise UsageError(f"x has shape {array.shape} for {rows} labels; they need rows, and equally many.")
    return torch.from_numpy(np.require(array, requirements="W"))
