"""Predictions for files, a batch at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ensemblekit.data.arrays import read_npz
from ensemblekit.data.pictures import find_pictures
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError

_ARRAY_KEYS = ("x", "x_test", "arr_0", "x_train")


def columns(ensemble: Ensemble) -> list[str]:
    return ["input", "prediction", "confidence" if ensemble.classes else "spread"]


def predict_files(ensemble: Ensemble, paths: Iterable[Path]) -> Iterator[tuple[str | float, ...]]:
    """One row of `columns` for each input. Regression's spread is the standard deviation of the members' values."""
    class_names = ensemble.class_names
    for names, raw in _inputs(ensemble, paths):
        for outputs in ensemble.stream(raw):
            with torch.no_grad():
                answers = ensemble.answer(outputs)
            if class_names:
                sureness, chosen = answers.max(1)
                predictions = [class_names[number] for number in chosen.tolist()]
            else:
                sureness, predictions = ensemble.to_target_units(outputs[..., 0]).std(0, correction=0), answers.tolist()
            for prediction, figure, name in zip(predictions, sureness.tolist(), names, strict=False):
                yield name, prediction, figure


def _inputs(ensemble: Ensemble, paths: Iterable[Path]) -> Iterator[tuple[Iterator[str], Any]]:
    """Raw inputs, each with its rows' names. Image files that follow one another go together."""
    pictures: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"there is no file or folder {path}.")
        if path.suffix.lower() in (".npz", ".npy") and path.is_file():
            if pictures:
                yield map(str, pictures), pictures
                pictures = []
            array = _read_array(path)
            yield (f"{path}[{row}]" for row in range(array.size)), array
        elif ensemble.preprocessing.kind != "images":
            raise UsageError(f"{path}: this model takes arrays, from an .npz or .npy file.")
        elif found := (find_pictures(path) if path.is_dir() else [path]):
            pictures += found
        else:
            raise UsageError(f"there are no images in {path}.")
    if pictures:
        yield map(str, pictures), pictures


def _read_array(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        try:
            return np.lib.format.open_memmap(path, mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise UsageError(f"{path} cannot be read as a plain array: {error}") from None
    if not (arrays := read_npz(path, _ARRAY_KEYS)):
        raise UsageError(f"{path} has none of the arrays {', '.join(_ARRAY_KEYS)}.")
    return arrays.popitem()[1]
