"""The data sources `photos` and `texts`."""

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
    NonNegative,
    Range,
    TaskKind,
    Train,
    UsageError,
    component,
    evolve,
    require,
)
from ensemblekit_pretrained.encoder_learners import TextEncoder
from ensemblekit_tables.source import TableSource

if TYPE_CHECKING:
    from ensemblekit import Dataset, Preprocessing


@component
class _FromTable(DataSource):
    """One column of a table is the input, and the others are labels or play a part in the split."""

    only_by_name = True

    path: Path | None = None
    target: str | tuple[str, ...] | None = None
    task: TaskKind | None = None
    test: Path | None = None
    time: str | None = None
    weight: str | None = None
    group: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"

    def __attrs_post_init__(self) -> None:
        self._table(None)

    def build(self, train: Train) -> Dataset:
        if self.path is None:
            raise UsageError(f"there are no {self.name} yet: pass --data, or set data.path.")
        return self.build_from(Given(x=self.path), train)

    def _table(self, column: str | None) -> TableSource:
        return TableSource(text=column or (), **{name: getattr(self, name) for name in _FromTable.__annotations__})


@component
class PhotoSource(_FromTable):
    """A folder, as for `image_folder`, or a table that lists photos. The other options are those of `table`.

    image: the column of the photos' paths. They count from the table's folder.
    memory_gb: a set that needs more than this, once scaled, is read from disk in each epoch.
    """

    name = "photos"

    image: str | None = None
    memory_gb: NonNegative = 4.0

    @classmethod
    def reads(cls, path: Path) -> bool:
        return path.is_dir() or TableSource.reads(path)

    @classmethod
    def takes(cls, x: Any) -> bool:
        return TableSource.takes(x)

    def build_from(self, given: Given, train: Train) -> Dataset:
        if isinstance(given.x, Path) and given.x.is_dir():
            from ensemblekit import dataset_from_folder

            if self.test or self.time or self.weight or self.group:
                raise UsageError(f"{given.x} is a folder, so data.test, time, weight and group do not apply to it.")
            return dataset_from_folder(given.x, train.image_size, self.memory_gb * 1e9)
        require("tables", "pyarrow")
        from ensemblekit_pretrained.listed_photos import dataset_from_list

        given = evolve(given, task=given.task or self.task)
        return dataset_from_list(given, self._table(self.image), train.image_size, self.memory_gb * 1e9)


@component
class TextSource(_FromTable):
    """A column of a table, or a list of texts, for `text_encoder`. The other options are those of `table`.

    text: the column. By default the only one that holds sentences.
    max_tokens: a longer text is cut.
    """

    name = "texts"

    text: str | None = None
    max_tokens: Annotated[int, Range(at_least=8, at_most=8192)] = 256
    model: str | None = attrs.field(default=None, metadata=UNSAVED)
    trained: Any = attrs.field(default=None, eq=False, repr=False, metadata=UNSAVED)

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

    def build_from(self, given: Given, train: Train) -> Dataset:
        require("transformers", "tokenizers", "pyarrow")
        from ensemblekit_pretrained.texts import as_table, learn_texts
        from ensemblekit_tables.dataset import dataset_from_table

        given = evolve(given, x=as_table(given.x, self.text or "text"), task=given.task or self.task)
        table = evolve(self._table(self.text), trained=self.trained)
        return dataset_from_table(given, table, partial(learn_texts, self.model, self.max_tokens))
