"""Categories: which cells are the same one, in a file and in the frame that was read from it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemblekit_tables.dialect import Mark
from ensemblekit_tables.missing import MISSING
from ensemblekit_tables.numbers import parse_numbers
from ensemblekit_tables.table import as_mask, as_text, distinct

_EXACT_DIGITS = 15


def count_categories(column: pa.Array) -> tuple[list[str], np.ndarray]:
    """The categories, commonest first, each as it is first spelled, and their numbers of rows."""
    cells, places = distinct(column)
    spellings = pc.utf8_normalize(as_text(cells), "NFC")
    _, merged = distinct(_keys(spellings))
    counts = np.bincount(merged[places])
    names = spellings.take(np.unique(merged, return_index=True)[1])
    by_name = pc.sort_indices(names).to_numpy()
    order = by_name[np.argsort(-counts[by_name], kind="stable")]
    return names.take(order).to_pylist(), counts[order]


class Categories:
    """Finds cells among the known categories, whatever their letter case.

    A cell that is none of them gets a second chance by what a frame would have made of it: 1 finds 01 and true, and an
    empty cell finds NA.
    """

    def __init__(self, names: Sequence[str], mark: Mark) -> None:
        self._names = pa.array(names, pa.large_string())
        self._keys = _keys(self._names)
        self._mark = mark

    def places(self, column: pa.Array) -> np.ndarray:
        """Each row's place among the categories, or -1."""
        cells, rows = distinct(column)
        text = pc.utf8_normalize(as_text(cells), "NFC")
        keys = _keys(text)
        found = pc.coalesce(pc.index_in(text, self._names), pc.index_in(keys, self._keys))
        if found.null_count:
            found = pc.coalesce(found, pc.index_in(self._values(keys), self._known_values))
        return np.asarray(found.fill_null(-1).to_numpy()[rows])

    @cached_property
    def _known_values(self) -> pa.Array:
        return self._values(self._keys)

    def _values(self, keys: pa.Array) -> pa.Array:
        numbers = parse_numbers(keys, self._mark)
        numbers = np.where(np.isnan(numbers), parse_numbers(keys, "."), numbers)
        numbers = np.select([as_mask(pc.equal(keys, "true")), as_mask(pc.equal(keys, "false"))], [1.0, 0.0], numbers)
        exact = np.abs(numbers) < 10.0**_EXACT_DIGITS
        values = pc.if_else(exact, pa.array(numbers).cast(keys.type), keys)
        return pc.if_else(pc.is_in(keys, pa.array(MISSING, keys.type)), pa.scalar("", keys.type), values)


def _keys(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(text, "NFKC")), r"^(-?\d+)\.0$", r"\1")
