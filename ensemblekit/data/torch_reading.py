"""Reading chosen rows of a torch Dataset, by worker processes where that pays."""

import io
import itertools
import multiprocessing
import os
import pickle
import sys
import time
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, IterableDataset, default_collate

from ensemblekit.contracts.seeds import drawing_anywhere
from ensemblekit.data.torch_items import collate

_ROWS_AT_A_TIME = 256
_SECONDS_WORTH_WORKERS = 1.0
_MOST_WORKERS = 8


@attrs.define
class Reader:
    """A map-style Dataset, and what makes a batch of its items. Each batch is seeded, so `workers` changes nothing.

    rows: the Dataset's rows that count, in order.
    most: no batch may have more rows, as a caller's DataLoader says.
    """

    dataset: Any
    rows: Sequence[int]
    collate_fn: Callable[[list[Any]], Any] = collate
    most: int = _ROWS_AT_A_TIME
    workers: int | None = None

    def read(self, batches: Sequence[Sequence[int]], seed: int) -> Iterator[Any]:
        """`batches` hold places in `rows`."""
        fetches = _Fetches(self, batches, seed)
        first = 0
        if self.workers is None and batches:
            started = time.perf_counter()
            batch = fetches[0]
            slow = (time.perf_counter() - started) * len(self.rows) / len(batches[0]) > _SECONDS_WORTH_WORKERS
            self.workers = min(_MOST_WORKERS, os.cpu_count() or 1) if slow and _may_fork(self.dataset) else 0
            first = 1
            yield batch
        if not self.workers or len(batches) < 4:
            yield from map(fetches.__getitem__, range(first, len(batches)))
            return
        yield from DataLoader(
            fetches,
            batch_size=None,
            sampler=range(first, len(batches)),
            num_workers=self.workers,
            collate_fn=_unchanged,
            generator=torch.Generator(),
            multiprocessing_context="fork" if sys.platform == "linux" else None,
        )

    def read_all(self, seed: int = 0) -> Iterator[Any]:
        starts = range(0, len(self.rows), self.most)
        return self.read([range(start, min(start + self.most, len(self.rows))) for start in starts], seed)


def reader_of(data: Any, workers: int | None = None) -> Reader | None:
    """For a Dataset, or a DataLoader's rows in the Dataset's order. None if rows cannot be picked from it."""
    if not isinstance(data, DataLoader):
        return None if isinstance(data, IterableDataset) else Reader(data, range(len(data)), workers=workers)
    if isinstance(data.dataset, IterableDataset) or data.batch_sampler is None:
        return None
    with drawing_anywhere(0):
        batches = list(data.batch_sampler)
    rows: Sequence[int] = [int(row) for batch in batches for row in batch]
    if type(data.sampler) in (torch_data.SequentialSampler, torch_data.RandomSampler) and data.batch_size:
        rows = range(len(data.dataset))  # type: ignore[arg-type]
    elif isinstance(data.sampler, torch_data.SubsetRandomSampler):
        rows = [int(row) for row in data.sampler.indices]
    elif data.batch_size is None or hasattr(data.sampler, "weights"):
        rows = sorted(set(rows))
    own = collate if data.collate_fn is default_collate else data.collate_fn
    return Reader(data.dataset, rows, own, max(map(len, batches), default=1), data.num_workers or workers)


def batches_of(data: Any) -> Iterator[Any]:
    """Every row of a Dataset or DataLoader once, in the Dataset's order."""
    if reader := reader_of(data):
        return reader.read_all()
    return own_order(data, 0)


def own_order(data: Any, seed: int) -> Iterator[Any]:
    """The batches that a DataLoader, or an IterableDataset, gives of itself."""
    loader = data if isinstance(data, DataLoader) else DataLoader(data, batch_size=128, collate_fn=collate)
    with drawing_anywhere(seed):
        batches = iter(loader)
        batch = next(batches, None)
    for step in itertools.count(1):
        if batch is None:
            return
        yield batch
        with drawing_anywhere(seed + step):
            batch = next(batches, None)


class _Fetches(torch_data.Dataset[Any]):
    def __init__(self, reader: Reader, batches: Sequence[Sequence[int]], seed: int) -> None:
        self._reader, self._batches, self._seed = reader, batches, seed

    def __getitem__(self, number: int) -> Any:
        reader = self._reader
        with drawing_anywhere(self._seed + number):
            return reader.collate_fn([reader.dataset[reader.rows[place]] for place in self._batches[number]])


def _unchanged(batch: Any) -> Any:
    return batch


def _may_fork(dataset: Any) -> bool:
    """Workers would share an open file's or a connection's position, and cannot use a GPU. Those do not pickle here."""

    class Prober(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if isinstance(part, Tensor) and not part.is_cpu:
                raise TypeError
            return 0 if isinstance(part, Tensor | np.ndarray | types.FunctionType | type) else None

    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return False
    try:
        Prober(io.BytesIO()).dump(dataset)
    except Exception:  # Each library refuses in a way of its own.
        return False
    return True
