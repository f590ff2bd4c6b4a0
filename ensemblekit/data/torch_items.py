"""Telling inputs from labels in what a torch Dataset or DataLoader gives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Subset

from ensemblekit.contracts.arrays import as_array
from ensemblekit.contracts.errors import UsageError
from ensemblekit.data.as_given import is_ragged

_LABEL_KEYS = ("label", "labels", "target", "targets", "y")


class Unstacked(list[Any]):
    """Rows that make no tensor as they are: PIL images, or arrays that differ in shape."""


def collate(items: Sequence[Any]) -> Any:
    """As torch's, but it leaves rows that it cannot stack to the preprocessing."""
    first = items[0]
    if isinstance(first, Mapping):
        return {key: collate([item[key] for item in items]) for key in first}
    if isinstance(first, tuple) or (isinstance(first, list) and not isinstance(first[0], int | float)):
        return tuple(collate(column) for column in zip(*items, strict=True))
    if isinstance(first, list):
        items = [np.asarray(item) for item in items]
    if isinstance(first, Image.Image) or is_ragged(list(items)):
        return Unstacked(items)
    if isinstance(first, Tensor):
        return torch.stack(list(items))
    return np.stack(items) if isinstance(items[0], np.ndarray) else np.array(items)


def unpack(batch: Any) -> tuple[Any, np.ndarray]:
    """The raw inputs and the labels. Those are the last of a tuple, or under a usual key of a dict."""
    if isinstance(batch, Mapping):
        keys = [key for key in batch if key in _LABEL_KEYS]
        if len(keys) != 1 or not _dict_inputs(batch):
            raise UsageError(
                f"a batch has the keys {', '.join(map(str, batch))}. It needs tensors of inputs, and one of the keys "
                f"{', '.join(_LABEL_KEYS)}."
            )
        return _as_raw(batch), as_array(batch[keys[0]], "y")
    if not isinstance(batch, tuple | list) or isinstance(batch, Unstacked) or len(batch) < 2:
        raise UsageError("a batch must be a tuple of inputs and labels, or a dict of them.")
    return _as_raw(tuple(batch[:-1])), as_array(batch[-1], "y")


def inputs_in(batch: Any, count: int) -> Any:
    """The raw inputs for a model that takes so many, whether or not the batch has labels."""
    if isinstance(batch, tuple | list) and not isinstance(batch, Unstacked):
        nested = isinstance(_as_raw(batch[0]), tuple | dict)
        batch = tuple(batch[: 1 if nested else count])
    return _as_raw(batch)


def _as_raw(inputs: Any) -> Any:
    """One array, or a tuple or dict of several."""
    if isinstance(inputs, Mapping):
        found = _dict_inputs(inputs)
        return next(iter(found.values())) if len(found) == 1 else found
    if isinstance(inputs, tuple | list) and not isinstance(inputs, Unstacked):
        return _as_raw(inputs[0]) if len(inputs) == 1 else tuple(inputs)
    return inputs


def _dict_inputs(batch: Mapping[str, Any]) -> dict[str, Any]:
    """Text, such as a file's name, rides along."""
    return {
        key: value
        for key, value in batch.items()
        if key not in _LABEL_KEYS
        and (isinstance(value, Tensor | Unstacked) or (isinstance(value, np.ndarray) and value.dtype.kind in "buif"))
    }


def is_torch_data(data: Any) -> bool:
    return isinstance(data, DataLoader | torch.utils.data.Dataset)


def class_names_of(data: Any) -> list[str] | None:
    """What a Dataset such as ImageFolder calls its labels 0, 1 and so on."""
    while isinstance(data, DataLoader | Subset):
        data = data.dataset
    if isinstance(data, ConcatDataset):
        first, *others = map(class_names_of, data.datasets)
        if any(first and other and other != first for other in others):
            raise UsageError("the parts of a ConcatDataset have different classes, so one label means several of them.")
        return first
    names = getattr(data, "classes", None)
    if getattr(data, "target_transform", None) or not isinstance(names, list | tuple):
        return None
    return list(names) if all(isinstance(name, str) for name in names) and len(set(names)) == len(names) else None
