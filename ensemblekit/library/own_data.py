"""Datasets from a caller's arrays, torch Dataset or DataLoader."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as torch_data

from ensemblekit.data.arrays import dataset_from_arrays
from ensemblekit.data.as_given import AsGiven
from ensemblekit.data.dataset import Dataset
from ensemblekit.data.labels import TaskKind, encode_labels
from ensemblekit.data.preprocessing import as_array, as_tensor
from ensemblekit.data.rows import Rows, TensorRows, digest
from ensemblekit.errors import UsageError
from ensemblekit.seeds import seeded
from ensemblekit.task import Task

_LABEL_KEYS = ("label", "labels", "target", "targets", "y")
_KEPT_FOR_STATISTICS = 256


def own_dataset(parts: Mapping[str, Any], kind: TaskKind | None, *, as_given: bool, embeds: bool) -> Dataset:
    """`parts` has "train", and perhaps "val" and "test": each a pair of arrays, a Dataset or a DataLoader.

    as_given: leave the inputs alone. Otherwise arrays are read as an .npz file's are.
    embeds: whole-number inputs are token ids.
    """
    if not as_given and all(isinstance(part, tuple) for part in parts.values()):
        arrays = {
            f"{axis}_{name}": array for name, pair in parts.items() for axis, array in zip("xy", pair, strict=True)
        }
        return dataset_from_arrays(arrays, kind)

    with seeded("reading"):
        scans = {name: _Scan(part, embeds) for name, part in parts.items()}
    labels = {f"the {name} labels": scan.labels for name, scan in scans.items()}
    task, targets = encode_labels(labels | {"the labels": scans["train"].possible_labels}, kind)
    rows = {name: scan.rows(own, task) for (name, scan), own in zip(scans.items(), targets, strict=False)}
    sample = scans["train"].sample
    preprocessing = AsGiven(
        tuple(sample.shape[1:]), sample.dtype == torch.long, 255 if sample.dtype == torch.uint8 else 1
    )
    return Dataset(
        task=task, preprocessing=preprocessing, train=rows["train"], validation=rows.get("val"), test=rows.get("test")
    )


class _Scan:
    """One pass over a part, for its labels and a sample of its inputs."""

    def __init__(self, part: Any, embeds: bool) -> None:
        self._part, self._embeds = part, embeds
        if isinstance(part, torch_data.IterableDataset):
            self._part = part = torch_data.DataLoader(part, batch_size=128)
        if isinstance(part, tuple):
            batches: Iterable[Any] = [part]
        elif isinstance(part, torch_data.DataLoader):
            batches = part
        elif isinstance(part, torch_data.Dataset):
            batches = torch_data.DataLoader(part, batch_size=_KEPT_FOR_STATISTICS)
        else:
            raise UsageError(f"found a {type(part).__name__} as data. Allowed: x and y, a Dataset or a DataLoader.")
        labels: list[np.ndarray] = []
        for batch in batches:
            inputs, own = unpack(batch, embeds)
            if not labels:
                self.sample = inputs
            labels.append(own)
        if not labels:
            raise UsageError("the data has no rows.")
        self.labels = self.possible_labels = np.concatenate(labels)
        self.sizes = list(map(len, labels))
        if isinstance(part, torch_data.DataLoader) and _may_skip_rows(part):
            whole = torch_data.DataLoader(part.dataset, batch_size=max(self.sizes), collate_fn=part.collate_fn)
            self.possible_labels = np.concatenate([unpack(batch, embeds)[1] for batch in whole])

    def rows(self, targets: Tensor, task: Task) -> Rows:
        if isinstance(self._part, tuple):
            return TensorRows(self.sample, targets)
        if isinstance(self._part, torch_data.DataLoader):
            return LoaderRows(self._part, targets, task, self)
        return DatasetRows(self._part, targets, self._embeds)


class DatasetRows(Rows):
    """A map-style Dataset, read anew each epoch so that its own random transforms work."""

    draws_random_numbers = True

    def __init__(self, dataset: torch_data.Dataset[Any], targets: Tensor, embeds: bool) -> None:
        super().__init__(targets)
        self._dataset, self._embeds = dataset, embeds

    @property
    def digest(self) -> str:
        return digest(self.targets)

    def read(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        for batch in batches:
            items = [self._dataset[row] for row in self.index[batch].tolist()]
            yield unpack(torch_data.default_collate(items), self._embeds)[0]


class LoaderRows(Rows):
    """A DataLoader. Its sampler decides each epoch's batches, so its rows cannot be divided or picked."""

    draws_random_numbers = True

    def __init__(self, loader: torch_data.DataLoader[Any], targets: Tensor, task: Task, scan: _Scan) -> None:
        super().__init__(targets)
        self._loader, self._task, self._tokens = loader, task, scan.sample.dtype == torch.long
        # Batch norm cannot train on a last batch of one row.
        self.own_steps = len(scan.sizes) - (scan.sizes[-1] == 1 < scan.sizes[0])
        self._sample = scan.sample

    @property
    def digest(self) -> str:
        return digest(self.targets.sort().values)

    def read(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """The first batch's rows stand in for any that are asked for; only statistics are taken this way."""
        return (self._sample[batch % len(self._sample)] for batch in batches)

    def own_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        numbers = {label: number for number, label in enumerate(self._task.classes)}
        for batch in itertools.islice(self._loader, self.own_steps):
            inputs, labels = unpack(batch, self._tokens)
            if not numbers:
                yield inputs, as_tensor(labels.reshape(-1), "the targets").float()
            elif unknown := set(labels.reshape(-1).tolist()) - numbers.keys():
                raise UsageError(f"the loader now gives the label {unknown.pop()!r}, which its first pass did not.")
            else:
                yield inputs, torch.tensor([numbers[label] for label in labels.reshape(-1).tolist()])


class RawRows(Rows):
    """Inputs in any form that `predict` takes. They can only be handed on whole."""

    def __init__(self, inputs: Any, targets: Tensor) -> None:
        super().__init__(targets)
        self._inputs = inputs

    @property
    def digest(self) -> str:
        return digest(self.targets)

    def raw(self) -> Iterator[Any]:
        yield self._inputs

    def read(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        raise NotImplementedError


def unpack(batch: Any, embeds: bool) -> tuple[Tensor, np.ndarray]:
    """The inputs and labels of a pair, or of a dict with one label key and one other tensor."""
    if isinstance(batch, Mapping):
        labels = [key for key in batch if key in _LABEL_KEYS]
        others = [key for key in batch if key not in _LABEL_KEYS and isinstance(batch[key], Tensor | np.ndarray)]
        if len(labels) != 1 or len(others) != 1:
            raise UsageError(
                f"a batch has the keys {', '.join(map(str, batch))}. It needs one tensor of inputs, and one of the "
                f"keys {', '.join(_LABEL_KEYS)}."
            )
        batch = batch[others[0]], batch[labels[0]]
    if not isinstance(batch, tuple | list) or len(batch) != 2:
        raise UsageError("a batch must be a pair of inputs and labels, or a dict of them.")
    inputs, targets = as_array(batch[0], "x"), as_array(batch[1], "y")
    if inputs.ndim < 2 or not targets.ndim or len(inputs) != len(targets) or not inputs.size:
        raise UsageError(f"x has shape {inputs.shape} and y {targets.shape}; they need rows, and equally many.")
    if embeds and inputs.dtype.kind in "iu" and inputs.dtype != np.uint8:
        return torch.from_numpy(inputs.astype(np.int64)), targets
    return as_tensor(inputs, "x"), targets


def _may_skip_rows(loader: torch_data.DataLoader[Any]) -> bool:
    """Whether one pass may miss a class that a later one has."""
    return not isinstance(loader.dataset, torch_data.IterableDataset) and (
        loader.drop_last or hasattr(loader.sampler, "weights") or getattr(loader.sampler, "replacement", False)
    )
