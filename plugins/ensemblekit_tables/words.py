"""Free text as features: which of the commonest words and pairs of words a cell has."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemblekit_tables.missing import filled_text
from ensemblekit_tables.table import as_mask

_FEWEST_ROWS = 3
_ROWS_FOR_VOCABULARY = 50_000


def split_words(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """All words in lower case, and the row of each. In scripts without spaces, each character is a word."""
    text = pc.utf8_lower(pc.utf8_normalize(filled_text(column).fill_null(""), "NFC"))
    text = pc.replace_substring_regex(text, r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]", r" \0 ")
    lists = pc.utf8_split_whitespace(pc.replace_substring_regex(text, r"[^\p{L}\p{N}\p{M} ]+", " "))
    words = pc.list_flatten(lists)
    kept = as_mask(pc.not_equal(words, ""))
    return words.filter(kept), pc.list_parent_indices(lists).to_numpy()[kept]


def commonest_terms(column: pa.Array, most: int) -> list[str]:
    """The words and pairs that most rows have, commonest first."""
    if len(column) > _ROWS_FOR_VOCABULARY:
        column = column.take(np.random.default_rng(0).choice(len(column), _ROWS_FOR_VOCABULARY, replace=False))
    terms, rows = _with_pairs(*split_words(column))
    counted = pa.table({"term": terms, "row": rows}).group_by("term").aggregate([("row", "count_distinct")])
    counted = counted.filter(pc.field("row_count_distinct") >= _FEWEST_ROWS)
    ranked = counted.sort_by([("row_count_distinct", "descending"), ("term", "ascending")])
    return list(ranked["term"][:most].to_pylist())


def count_words(column: pa.Array) -> np.ndarray:
    return np.bincount(split_words(column)[1], minlength=len(column)).astype(np.float64)


def find_terms(column: pa.Array, vocabulary: Sequence[str]) -> np.ndarray:
    """Whether each term is in each row, (terms, R)."""
    terms, rows = _with_pairs(*split_words(column))
    places = pc.index_in(terms, pa.array(vocabulary, terms.type)).fill_null(-1).to_numpy()
    present = np.zeros((len(vocabulary), len(column)), bool)
    present[places[places >= 0], rows[places >= 0]] = True
    return present


def _with_pairs(words: pa.Array, rows: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    firsts = np.flatnonzero(rows[:-1] == rows[1:])
    pairs = pc.binary_join_element_wise(words.take(firsts), words.take(firsts + 1), pa.scalar(" ", words.type))
    return pa.concat_arrays([words, pairs]), np.concatenate([rows, rows[firsts]])
