"""From a table's column of texts to token ids."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from tokenizers import Tokenizer
from torch import Tensor

from ensemblekit import Given, UsageError
from ensemblekit_pretrained.hub import model_file
from ensemblekit_pretrained.one_column import OneColumn, find_column
from ensemblekit_tables.dialect import Dialect
from ensemblekit_tables.parts import Part
from ensemblekit_tables.preprocessing import TablePreprocessing
from ensemblekit_tables.source import TableSource
from ensemblekit_tables.table import Table, as_text

_TEXTS_AT_A_TIME = 1024
_MOST_LETTERS_OF_A_TOKEN = 100


class Texts(OneColumn):
    """A prepared row has `max_tokens` ids, with -1 after the text's end. `tokenizer` is a tokenizer.json."""

    kind = "texts"
    free_axes = True
    most_rows = 128

    def __init__(self, column: str, tokenizer: str, max_tokens: int, dialect: Mapping[str, Any]) -> None:
        super().__init__(column, dialect)
        self.input_shape = (max_tokens,)
        try:
            self._tokenizer = Tokenizer.from_str(tokenizer)
        except Exception as error:  # It raises nothing more exact.
            raise UsageError(f"the tokenizer.json cannot be read: {error}") from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(max_tokens)

    @property
    def input_rule(self) -> str:
        return (
            f"Token ids (batch, length) as int32, at most {self.input_shape[0]} of a text and -1 after its end. The "
            "metadata `preprocessing` holds the tokenizer.json that makes them."
        )

    def settings(self) -> dict[str, Any]:
        # As it is used here. The model's own file may pad with zeros, or cut elsewhere.
        return super().settings() | {"tokenizer": self._tokenizer.to_str(), "max_tokens": self.input_shape[0]}

    def example(self) -> Tensor:
        return self._ids(["a short text", "this is the other one, and it is longer"])[0]

    def with_names(self, raw: Any) -> Any:
        return as_table(raw, self.names[0])

    def encode(self, table: Table) -> Tensor:
        return self._ids(self._texts(table))[0]

    def learn(self, table: Table) -> Tensor:
        """As `encode`, and it notes what became of these texts."""
        texts = self._texts(table)
        ids, cut = self._ids(texts)
        self._notes = [f"The texts are those of the column {self.names[0]!r}."] if len(table.columns) > 2 else []
        if cut:
            self._notes.append(f"{cut:,} of {len(ids):,} texts are cut after {self.input_shape[0]} tokens.")
        if empty := texts.count(""):
            self._notes.append(f"{empty:,} of {len(ids):,} texts are empty.")
        return ids

    def _texts(self, table: Table) -> list[str]:
        letters = self.input_shape[0] * _MOST_LETTERS_OF_A_TOKEN
        return list(pc.utf8_slice_codeunits(as_text(table.columns[self.names[0]]), 0, letters).to_pylist())

    def _ids(self, texts: list[str]) -> tuple[Tensor, int]:
        """Also says how many were cut."""
        ids, cut = np.full((len(texts), *self.input_shape), -1, np.int32), 0
        for start in range(0, len(texts), _TEXTS_AT_A_TIME):
            for row, tokens in enumerate(self._tokenizer.encode_batch(texts[start : start + _TEXTS_AT_A_TIME]), start):
                ids[row, : len(tokens)] = tokens.ids
                cut += bool(tokens.overflowing)
        return torch.from_numpy(ids), cut


def as_table(raw: Any, column: str) -> Any:
    """A list, an array or a series of texts as a table of one column, and a table or its file as it is."""
    if isinstance(raw, str | PathLike | Mapping | Table) or hasattr(raw, "columns"):
        return raw
    texts = np.asarray(raw, object)
    if texts.ndim == 1 and len(texts) and isinstance(texts[0], Mapping):
        return raw
    if texts.ndim != 1 or (len(texts) and not any(isinstance(text, str) for text in texts)):
        raise UsageError(f"found a {type(raw).__name__} that holds no texts. Allowed: a list of texts, or a table.")
    return {column: [text if isinstance(text, str) or text == text else None for text in texts.tolist()]}


def learn_texts(
    model: str | None, max_tokens: int, part: Part, source: TableSource, dialect: Dialect, _: Given
) -> tuple[TablePreprocessing, Tensor]:
    if model is None:
        raise UsageError("the data source texts needs the learner text_encoder, whose tokenizer it uses.")
    tokenizer = model_file(model, "tokenizer.json").read_text(encoding="utf-8")
    texts = Texts(find_column(part.table, source, "text", _are_sentences), tokenizer, max_tokens, attrs.asdict(dialect))
    return texts, texts.learn(part.table)


def _are_sentences(cells: pa.Array) -> pa.Array:
    """Two words, or letters of a script that may need no spaces."""
    return pc.match_substring_regex(cells, r"\pL\S*\s+\S*\pL|[^\P{L}\p{Latin}]{4}")
