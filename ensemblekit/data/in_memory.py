"""Datasets from what a program passes: arrays, lists of pictures, a torch Dataset or a DataLoader."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, IterableDataset

from ensemblekit.contracts.arrays import is_sparse
from ensemblekit.contracts.component import evolve
from ensemblekit.contracts.data_source import Given
from ensemblekit.contracts.dataset import Dataset, dataset_of
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.inputs import Inputs, count_rows
from ensemblekit.contracts.notes import Caution
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.contracts.rows import Rows, TensorRows, number_groups, read_weights
from ensemblekit.contracts.tasks.base import Task, TaskKind
from ensemblekit.contracts.tasks.labels import Labels, encode_labels
from ensemblekit.contracts.train import Train
from ensemblekit.data.array_inputs import as_numbers, column_names
from ensemblekit.data.arrays import dataset_from_arrays
from ensemblekit.data.as_given import AsGiven
from ensemblekit.data.folders import dataset_from_pictures
from ensemblekit.data.pictures import has_picture_ending, is_picture_list, picture_form, picture_planes
from ensemblekit.data.raw_inputs import is_path, opened
from ensemblekit.data.several import Several, several_inputs
from ensemblekit.data.torch_items import class_names_of, is_torch_data, unpack
from ensemblekit.data.torch_reading import Reader
from ensemblekit.data.torch_rows import BatchRows, DatasetRows, LoaderRows, Scan, prepare_whole

_ARGUMENTS = {"train": "", "val": "validation_data's ", "test": "test_data's "}

# Given a few rows with whole numbers or booleans among their inputs, and the task: whether modules want those kept so.
KeepsTypes = Callable[[Inputs, Task], bool]


def parts_of(given: Given) -> dict[str, Any]:
    """ "train", and perhaps "val" and "test": each a pair (x, y), a Dataset or a DataLoader."""
    parts = {"train": given.x if given.y is None else (given.x, given.y), "val": given.validation, "test": given.test}
    return {name: _pair_or_torch_data(part) for name, part in parts.items() if part is not None}


def dataset_for_learners(given: Given, train: Train, workers: int | None) -> Dataset:
    """Arrays are read as an .npz file's are, and pictures as a folder's. A Dataset's own transforms are left alone."""
    parts = parts_of(given)
    if any(map(is_torch_data, parts.values())):
        return dataset_as_given(given, lambda *_: False, workers)
    x = parts["train"][0]
    if is_picture_list(x) and has_picture_ending(next(iter(x))):
        return dataset_from_pictures(parts, given.task, train.image_size)
    arrays = {f"{axis}_{name}": array for name, pair in parts.items() for axis, array in zip("xy", pair, strict=True)}
    called = {f"{axis}_{name}": f"{_ARGUMENTS[name]}{axis}" for name in parts for axis in "xy"}
    return dataset_from_arrays(arrays, given.task, called)


def dataset_as_given(
    given: Given, inputs: Preprocessing | KeepsTypes, workers: int | None, *, trains: bool = True
) -> Dataset:
    """`inputs` is the preprocessing if that is decided already. Otherwise they reach modules as they are.

    Unless something `trains` on the rows, a DataLoader's own order of them does not matter.
    """
    parts, notes = parts_of(given), []
    scans = {
        name: Scan(part, in_own_order=trains and name == "train", workers=workers)
        for name, part in parts.items()
        if is_torch_data(part)
    }
    if trains and (scan := scans.get("train")) and not scan.reader and _is_sorted(scan):
        shuffled = _shuffled(scan.data)
        remedy = "it is shuffled here" if shuffled else "shuffle it, or members will learn the last class best"
        note = f"The training loader gives one class after another; {remedy}."
        notes.append(note if shuffled else Caution(note))
        scans["train"] = Scan(shuffled, in_own_order=True, workers=workers) if shuffled else scan

    labels = _labels(parts, scans, given.task)
    if isinstance(inputs, Preprocessing):
        preprocessing = inputs
    else:
        sample = scans["train"].kept[0] if "train" in scans else parts["train"][0]
        preprocessing = _as_given(
            sample, any(scan.varies for scan in scans.values()), partial(_ask, inputs, labels.task)
        )

    rows: dict[str, Rows] = {}
    for (name, part), targets in zip(parts.items(), labels.targets, strict=False):
        if name not in scans:
            rows[name] = _array_rows(part[0], targets, preprocessing)
        elif scans[name].reader:
            rows[name] = DatasetRows(scans[name], targets, preprocessing)
        elif trains and name == "train":
            rows[name] = LoaderRows(scans[name], targets, preprocessing, partial(_encode, labels.task))
        else:
            rows[name] = BatchRows([prepare_whole(preprocessing, raw) for raw in scans[name].kept], targets)
    next(rows["train"].in_order(256))  # Rows that make no batch are refused now.
    return dataset_of(labels._replace(notes=(*labels.notes, *notes)), preprocessing, rows)


def with_weights_and_groups(dataset: Dataset, given: Given) -> Dataset:
    rows = copy.copy(dataset.train)
    if rows.own_steps and (given.weights is not None or given.groups is not None):
        raise UsageError("sample_weight and groups cannot be matched to a DataLoader's batches; pass its dataset.")
    count = dataset.source_rows
    if given.weights is not None:
        rows.weights = read_weights(given.weights, count, "sample_weight")[rows.index]
    if given.groups is not None:
        rows.groups = number_groups(given.groups, count)[rows.index]
    validation = copy.copy(dataset.validation)
    if given.validation_weights is not None:
        if validation is None:
            raise UsageError("validation_weight is for the rows of validation_data, and there are none.")
        count = int(validation.index.max()) + 1
        validation.weights = read_weights(given.validation_weights, count, "validation_weight")[validation.index]
    return evolve(dataset, train=rows, validation=validation)


def _pair_or_torch_data(part: Any) -> Any:
    if is_torch_data(part):
        return part
    if not isinstance(part, tuple | list) or len(part) < 2 or (isinstance(part, list) and len(part) > 2):
        raise UsageError(
            f"found a {type(part).__name__} as data, and no y. Allowed: x and y, a Dataset or a DataLoader."
        )
    return tuple(part) if len(part) == 2 else (tuple(part[:-1]), part[-1])


def _labels(parts: Mapping[str, Any], scans: Mapping[str, Scan], kind: TaskKind | None) -> Labels:
    """Where Datasets name their classes, the parts are matched by name and numbered as the first has them."""
    labels = {name: scans[name].labels if name in scans else part[1] for name, part in parts.items()}
    if (scan := scans.get("train")) and isinstance(scan.data, DataLoader) and _may_skip_rows(scan.data):
        whole = Reader(scan.data.dataset, range(len(scan.data.dataset)), scan.data.collate_fn, max(scan.sizes))  # type: ignore[arg-type]
        labels["loader's"] = np.concatenate([unpack(batch)[1] for batch in whole.read_all()])

    names: dict[str, int] = {}
    for part, scan in scans.items():
        own = class_names_of(scan.data)
        if own and kind in (None, "classification") and _are_numbers_below(scan.labels, len(own)):
            labels[part] = np.array([names.setdefault(name, len(names)) for name in own])[scan.labels]
    described = {"y" if part == "train" else f"the {part} labels": own for part, own in labels.items()}
    return encode_labels(described, kind, list(names) or None)


def _are_numbers_below(labels: np.ndarray, count: int) -> bool:
    return labels.ndim == 1 and labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < count


def _encode(task: Task, labels: np.ndarray) -> Tensor:
    found = encode_labels({"the loader's labels": labels}, task.kind)
    return task.adopt(found.task, found.targets[0])


def _array_rows(x: Any, targets: Tensor, preprocessing: Preprocessing) -> Rows:
    inputs = prepare_whole(preprocessing, opened(Path(x), preprocessing) if is_path(x) else x)
    if count_rows(inputs) != len(targets):
        raise UsageError(f"x has {count_rows(inputs):,} rows and y {len(targets):,}; they need equally many.")
    return TensorRows(inputs, targets)


def _as_given(sample: Any, varies: bool, keeps_types: Callable[[Preprocessing], bool]) -> Preprocessing:
    several = several_inputs(sample)
    firsts = {name: _first_row(part) for name, part in (several or {"": sample}).items()}
    if not several and not firsts[""].ndim:
        raise UsageError("x has one number for each row. Give it an axis of features, as in x[:, None].")

    def make(typed: bool) -> Preprocessing:
        parts = {}
        for name, row in firsts.items():
            dtype = _whole_type(row) if typed else None
            divisor = 255 if row.dtype == np.uint8 else 1
            parts[name] = AsGiven(row.shape, dtype or "float32", divisor, varies, column_names(sample))
        return Several(parts) if several else parts[""]

    return make(typed=any(map(_whole_type, firsts.values())) and keeps_types(make(typed=True)))


def _ask(keeps_types: KeepsTypes, task: Task, typed: Preprocessing) -> bool:
    return keeps_types(typed(typed.example()), task)


def _first_row(raw: Any) -> np.ndarray:
    if is_picture_list(raw):
        first = next(iter(raw))
        if not has_picture_ending(first):
            raise UsageError(f"x holds text, such as {str(first)[:40]!r}, where numbers or images are needed.")
        return picture_planes(first, grey=picture_form(first)[1])
    if is_sparse(raw) and not isinstance(raw, Tensor):
        raw = raw.tocsr()[:1]
    array = as_numbers(raw[:1] if isinstance(raw, list) else raw, "x")
    if not array.ndim or not array.size:
        raise UsageError(f"x has shape {array.shape}; it needs rows.")
    return np.asarray(array[0])


def _whole_type(row: np.ndarray) -> str | None:
    if row.dtype.kind == "b":
        return "bool"
    return "int64" if row.dtype.kind in "iu" and row.dtype != np.uint8 else None


def _is_sorted(scan: Scan) -> bool:
    """Whether the label changes from row to row far less often than it would in a shuffled order."""
    labels = scan.labels
    if labels.ndim > 1 or len(scan.sizes) < 3:
        return False
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return bool((labels[1:] != labels[:-1]).mean() < (1 - np.square(shares).sum()) / 10)


def _shuffled(loader: Any) -> DataLoader[Any] | None:
    if not (isinstance(loader, DataLoader) and type(loader.sampler) is torch_data.SequentialSampler):
        return None
    options = {name: getattr(loader, name) for name in ("collate_fn", "num_workers", "drop_last", "worker_init_fn")}
    return DataLoader(loader.dataset, loader.batch_size, shuffle=True, **options) if loader.batch_size else None


def _may_skip_rows(loader: DataLoader[Any]) -> bool:
    """Whether one pass may miss a class that a later one has."""
    return not isinstance(loader.dataset, IterableDataset) and (
        loader.drop_last or hasattr(loader.sampler, "weights") or getattr(loader.sampler, "replacement", False)
    )
