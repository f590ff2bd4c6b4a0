"""The forms in which inputs may be given, to `predict` as to `fit`."""

import operator
import sys
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from ensemblekit.contracts.errors import UsageError, numbering_rows
from ensemblekit.contracts.inputs import Inputs, count_rows, join_inputs
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.contracts.rows import ConvertedRows, Rows
from ensemblekit.data.array_files import ArrayFile
from ensemblekit.data.pictures import find_pictures
from ensemblekit.data.torch_items import inputs_in, is_torch_data
from ensemblekit.data.torch_reading import batches_of
from ensemblekit.data.torch_rows import prepare_whole

_ARRAY_ENDINGS = (".npz", ".npy")


def prepare_any(preprocessing: Preprocessing, raw: Any, size: int) -> Iterator[Inputs]:
    """Prepared batches of a file, a folder, a Dataset, a DataLoader, or whatever the preprocessing itself takes."""
    if not is_torch_data(raw):
        yield from preprocessing.prepare(opened(Path(raw), preprocessing) if is_path(raw) else raw, size)
        return
    start = 0
    for batch in batches_of(raw):
        with numbering_rows(range(start, sys.maxsize)):
            prepared = list(preprocessing.prepare(inputs_in(batch, len(preprocessing.input_names) or 1), size))
        start += sum(map(count_rows, prepared))
        yield from prepared


def count_raw(preprocessing: Preprocessing, raw: Any) -> int:
    """At least how many rows there are, as far as that is known without reading them."""
    return operator.length_hint(opened(Path(raw), preprocessing) if is_path(raw) else raw)


def is_path(raw: Any) -> bool:
    return isinstance(raw, str | PathLike)


def opened(path: Path, preprocessing: Preprocessing) -> Any:
    """What a path stands for: arrays, pictures, or for a table the path itself."""
    path = path.expanduser()
    if not path.exists():
        hint = " A single string stands for a path, so put one row of text in a list." if " " in path.name else ""
        raise UsageError(f"there is no file or folder {path}.{hint if preprocessing.reads == 'table' else ''}")
    if preprocessing.reads == "table":
        return path
    if not path.is_dir() and (preprocessing.reads != "images" or path.suffix.lower() in _ARRAY_ENDINGS):
        return ArrayFile(path)
    if not (found := find_pictures(path) if path.is_dir() else [path]):
        raise UsageError(f"there are no images in {path}.")
    return found


def prepared_anew(rows: Rows, preprocessing: Preprocessing) -> Rows:
    """The rows as another model's preprocessing prepares them."""
    if not len(rows):
        return rows
    return ConvertedRows(rows, join_inputs([prepare_whole(preprocessing, raw) for raw in rows.raw()]))
