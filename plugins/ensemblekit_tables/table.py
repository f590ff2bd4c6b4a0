"""A table in memory, as Arrow columns, whatever file or frame it came from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemblekit import UsageError, suggest

_NAMES_SHOWN = 200


class MissingColumnsError(UsageError):
    names: Sequence[str] = ()


@attrs.frozen(kw_only=True, eq=False)
class Table:
    """Columns of one length. Those of a CSV file are text, in chunks or as a dictionary; others keep their types.

    source: what messages call the table.
    places: each row's line in its file, or its number in a frame, counting from 1.
    unit: what `places` count, "line" or "row".
    delimiter: that of a CSV file.
    """

    columns: dict[str, pa.Array]
    source: str
    places: np.ndarray
    unit: str = "row"
    delimiter: str | None = None

    def __len__(self) -> int:
        return len(self.places)

    def place(self, row: int) -> str:
        return f"{self.unit} {self.places[row]}"

    def take(self, rows: np.ndarray) -> Table:
        columns = {name: _expanded(column.take(rows)) for name, column in self.columns.items()}
        return attrs.evolve(self, columns=columns, places=self.places[rows])

    def require(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if name not in self.columns]:
            lacking = ", nor ".join(map(repr, missing[:_NAMES_SHOWN]))
            others = suggest(missing[0], list(self.columns)[:_NAMES_SHOWN], "It has")
            error = MissingColumnsError(f"{self.source} has no column {lacking}. {others}")
            error.names = missing
            raise error

    def describe_cell(self, name: str, row: int) -> str:
        return f"{self.place(row)} has {self.columns[name][row].as_py()!r}"


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def is_text(column: pa.Array) -> bool:
    return column.type in (pa.string(), pa.large_string()) or is_compact(column)


def is_compact(column: pa.Array) -> bool:
    """Whether it is a dictionary of text, every entry of which some row has."""
    return bool(pa.types.is_dictionary(column.type))


def as_text(column: pa.Array) -> pa.Array:
    """The cells as trimmed text, with "" for a null."""
    text = whole(column).cast(pa.large_string())
    if pa.types.is_timestamp(column.type):
        text = pc.replace_substring_regex(text, r"( 00:00:00)?\.0+$| 00:00:00$", "")
    return pc.utf8_trim_whitespace(text).fill_null("")


def distinct(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The different cells, and each row's place among them. Slow work on text is done once for each."""
    encoded = column if is_compact(column) else whole(column.dictionary_encode(null_encoding="encode"))
    return encoded.dictionary, encoded.indices.to_numpy()


def as_mask(flags: pa.Array) -> np.ndarray:
    return np.asarray(whole(flags).fill_null(False).to_numpy(zero_copy_only=False))


def _expanded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if is_compact(column) else column
