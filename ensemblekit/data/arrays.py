"""Datasets from named arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ensemblekit.data.dataset import Dataset
from ensemblekit.data.images import Images
from ensemblekit.data.labels import TaskKind, encode_labels
from ensemblekit.data.preprocessing import Standardised, as_array, as_tensor
from ensemblekit.data.rows import TensorRows, number_groups
from ensemblekit.errors import UsageError, suggest

_PARTS = ("train", "val", "test")
_KEYS = (*(f"{axis}_{part}" for part in _PARTS for axis in "xy"), "class_names", "groups")


def dataset_from_arrays(arrays: Mapping[str, Any], kind: TaskKind | None = None) -> Dataset:
    for key in arrays:
        # Other arrays may ride along, but one that looks like a part must not be passed over.
        if key not in _KEYS and key.lower().startswith(("x", "y", "class", "group")):
            raise UsageError(f"there is an array called {key!r}. {suggest(key.lower(), _KEYS)}")
    parts = [part for part in _PARTS if part == "train" or {f"x_{part}", f"y_{part}"} & set(arrays)]
    if missing := [key for part in parts for key in (f"x_{part}", f"y_{part}") if key not in arrays]:
        raise UsageError(f"the array {missing[0]} is missing; found: {', '.join(arrays) or 'none'}.")

    inputs = {part: _inputs(arrays[f"x_{part}"], f"x_{part}") for part in parts}
    names = arrays.get("class_names")
    class_names = None if names is None else np.asarray(names).astype(str).reshape(-1).tolist()
    task, targets = encode_labels({f"y_{part}": arrays[f"y_{part}"] for part in parts}, kind, class_names)

    shape = inputs["train"].shape[1:]
    rows = {}
    for part, part_targets in zip(parts, targets, strict=True):
        if len(inputs[part]) != len(part_targets):
            raise UsageError(f"x_{part} has {len(inputs[part]):,} rows, but y_{part} has {len(part_targets):,}.")
        if inputs[part].shape[1:] != shape:
            raise UsageError(f"x_{part} has rows of shape {inputs[part].shape[1:]}, but x_train's are {shape}.")
        rows[part] = TensorRows(as_tensor(inputs[part], f"x_{part}"), part_targets)
    if "groups" in arrays:
        rows["train"].groups = number_groups(arrays["groups"], len(rows["train"]))
    preprocessing = Images(shape) if len(shape) == 3 else Standardised(shape)
    return Dataset(
        task=task, preprocessing=preprocessing, train=rows["train"], validation=rows.get("val"), test=rows.get("test")
    )


def _inputs(raw: Any, name: str) -> np.ndarray:
    array = as_array(raw, name)
    if not 2 <= array.ndim <= 4 or not array.size:
        raise UsageError(
            f"{name} has shape {array.shape}. Allowed: (N, features), (N, H, W) or (N, H, W, C), not empty."
        )
    if array.ndim == 4 and array.shape[1] in (1, 3) and array.shape[3] > 4:
        raise UsageError(
            f"{name} has shape {array.shape}, with channels first. Save it as {name}.transpose(0, 2, 3, 1)."
        )
    return array[..., None] if array.ndim == 3 else array
