"""Predictions for files, a batch at a time."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from ensemblekit.data.array_files import ArrayFile
from ensemblekit.data.pictures import find_pictures
from ensemblekit.ensemble.cascade import Cascade
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError


def predict_files(
    ensemble: Ensemble, paths: Iterable[Path], cascade: Cascade | None, uncertainty: bool
) -> Iterator[Sequence[str | float]]:
    """A header, and then a row for each input."""
    header_is_due = True
    for names, raw in _inputs(ensemble.preprocessing.reads, paths):
        for columns in _batches(ensemble, raw, cascade, uncertainty):
            if header_is_due:
                yield ["input", *columns]
                header_is_due = False
            for *cells, name in zip(*columns.values(), names, strict=False):
                yield name, *cells
    if header_is_due:
        raise UsageError("the input has no rows.")


@torch.no_grad()
def _batches(
    ensemble: Ensemble, raw: Any, cascade: Cascade | None, uncertainty: bool
) -> Iterator[dict[str, list[Any]]]:
    names = ensemble.class_names
    for batch in (cascade or ensemble).stream(raw):
        answers = batch if cascade else ensemble.answer(batch)
        if names:
            confidence, chosen = answers.max(1)
            columns = {"prediction": [names[number] for number in chosen.tolist()], "confidence": confidence.tolist()}
        else:
            columns = {"prediction": answers.tolist()}
        more = ensemble.uncertainty_of(batch) if uncertainty or not names else {}
        yield columns | {name: figures.tolist() for name, figures in more.items()}


def _inputs(reads: str, paths: Iterable[Path]) -> Iterator[tuple[Iterator[str], Any]]:
    """Raw inputs, each with its rows' names. Image files that follow one another go together."""

    def is_picture(path: Path) -> bool:
        if not path.exists():
            raise UsageError(f"there is no file or folder {path}.")
        return reads == "images" and (path.is_dir() or path.suffix.lower() not in (".npz", ".npy"))

    for pictured, group in itertools.groupby(paths, is_picture):
        if pictured:
            pictures = [picture for path in group for picture in _pictures(path)]
            yield map(str, pictures), pictures
        else:
            yield from ((_row_names(path), path if reads == "table" else ArrayFile(path)) for path in group)


def _row_names(path: Path) -> Iterator[str]:
    return (f"{path}[{row}]" for row in itertools.count())


def _pictures(path: Path) -> list[Path]:
    if not (found := find_pictures(path) if path.is_dir() else [path]):
        raise UsageError(f"there are no images in {path}.")
    return found
