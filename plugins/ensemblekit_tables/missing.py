"""The ways in which people write that a cell has no value."""

import pyarrow as pa
import pyarrow.compute as pc

from ensemblekit_tables.table import as_text

# The first row is what pandas reads as NaN, so that a file and its frame agree.
_WORDS = (
    *("", "NA", "N/A", "#N/A", "#N/A N/A", "#NA", "<NA>", "NaN", "-NaN", "NaT", "NULL", "None"),
    *("1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
    *("?", ".", "-", "\N{EN DASH}", "\N{EM DASH}"),
)
MISSING = sorted({spelling for word in _WORDS for spelling in (word, word.lower(), word.upper(), word.title())})


def filled_text(column: pa.Array) -> pa.Array:
    """The cells as trimmed text, with null for each that says that it has no value."""
    text = as_text(column)
    missing = pc.is_in(text, pa.array(MISSING, text.type))
    return pc.if_else(missing, pa.scalar(None, text.type), text) if missing.true_count else text
