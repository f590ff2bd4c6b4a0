"""The data source `texts`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import attrs

from ensemblekit import (
    UNSAVED,
    DataSource,
    Given,
    Learner,
    Range,
    TaskKind,
    Train,
    UsageError,
    component,
    evolve,
    require,
)
from ensemblekit_pretrained.learners import TextEncoder
from ensemblekit_tables.source import TableSource

if TYPE_CHECKING:
    from ensemblekit import Dataset, Preprocessing


@component
class TextSource(DataSource):
    """A column of texts in any file or frame that `table` reads, or a list of texts. It serves `text_encoder`.

    text: the column. By default the only one that holds sentences.
    target: the column to predict, or a list of them.
    task: by default regression if the target has fractions, and classification otherwise.
    test: a second, labelled file, for the final figures.
    time, weight, group, delimiter, decimal, encoding: as for `table`.
    max_tokens: a longer text is cut.
    """

    name = "texts"
    only_by_name = True

    path: Path | None = None
    text: str | None = None
    target: str | tuple[str, ...] | None = None
    task: TaskKind | None = None
    test: Path | None = None
    time: str | None = None
    weight: str | None = None
    group: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    max_tokens: Annotated[int, Range(at_least=8, at_most=8192)] = 256
    model: str | None = attrs.field(default=None, metadata=UNSAVED)
    trained: Any = attrs.field(default=None, eq=False, repr=False, metadata=UNSAVED)

    def __attrs_post_init__(self) -> None:
        self._table()

    @classmethod
    def reads(cls, path: Path) -> bool:
        return TableSource.reads(path)

    @classmethod
    def takes(cls, x: Any) -> bool:
        return True

    @classmethod
    def preprocessing_of(cls, kind: str) -> type[Preprocessing] | None:
        if kind != "texts":
            return None
        require("transformers", "tokenizers", "pyarrow")
        from ensemblekit_pretrained.texts import Texts

        return Texts

    def for_learners(self, learners: Sequence[Learner]) -> DataSource:
        models = {learner.model for learner in learners if isinstance(learner, TextEncoder)}
        if len(models) > 1:
            raise UsageError("text encoders of different models need a run each; `combine` can join those.")
        return evolve(self, model=next(iter(models), None))

    def reading_like(self, preprocessing: Preprocessing) -> DataSource:
        return evolve(self, trained=preprocessing) if preprocessing.kind == "texts" else self

    def build(self, train: Train) -> Dataset:
        if self.path is None:
            raise UsageError("the texts need a file: pass --data, or set data.path.")
        return self.build_from(Given(x=self.path), train)

    def build_from(self, given: Given, train: Train) -> Dataset:
        require("transformers", "tokenizers", "pyarrow")
        from ensemblekit_pretrained.texts import as_table, learn_texts
        from ensemblekit_tables.dataset import dataset_from_table

        given = evolve(given, x=as_table(given.x, self.text or "text"), task=given.task or self.task)
        return dataset_from_table(given, self._table(), partial(learn_texts, self.model, self.max_tokens))

    def _table(self) -> TableSource:
        shared = ("target", "test", "time", "weight", "group", "delimiter", "decimal", "encoding", "trained")
        return TableSource(text=self.text or (), **{name: getattr(self, name) for name in shared})
