"""Where rows come from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import attrs

from ensemblekit.contracts.coding import DataInfo
from ensemblekit.contracts.component import Component, component
from ensemblekit.contracts.tasks.base import TaskKind
from ensemblekit.contracts.train import Train

if TYPE_CHECKING:
    from ensemblekit.contracts.dataset import Dataset
    from ensemblekit.contracts.learner import Learner
    from ensemblekit.contracts.preprocessing import Preprocessing


@attrs.frozen(kw_only=True)
class Given:
    """Rows that a program passes, in the words of `fit`.

    x, y: inputs and labels. `y` is None if `x` holds both.
    validation, test: each a pair (x, y), or something that holds both.
    """

    x: Any
    y: Any = None
    weights: Any = None
    validation_weights: Any = None
    groups: Any = None
    validation: Any = None
    test: Any = None
    task: TaskKind | None = None


@component
class DataSource(Component, ABC):
    """Where rows come from.

    only_by_name: what it `reads` and `takes` means this source only in a recipe that names it.
    """

    kind = "data"
    only_by_name: ClassVar[bool] = False

    @abstractmethod
    def build(self, train: Train) -> Dataset: ...

    def describe(self) -> DataInfo | None:
        """What the data is, if that is known without reading it. It lets `check` do without a download."""
        return None

    @classmethod
    def reads(cls, path: Path) -> bool:
        """Whether `--data path` means this source, with its option `path` set to it."""
        return False

    @classmethod
    def takes(cls, x: Any) -> bool:
        """Whether a program's inputs, such as a data frame, mean this source. It then gets them in `build_from`."""
        return False

    def build_from(self, given: Given, train: Train) -> Dataset:
        """The caller adds the rows' weights and groups."""
        raise NotImplementedError

    def for_learners(self, learners: Sequence[Learner]) -> DataSource:
        """This source with what it needs to know of the recipe's learners, such as their tokenizer."""
        return self

    def reading_like(self, preprocessing: Preprocessing) -> DataSource:
        """This source for scoring a trained model, so that what was decided about the input is not guessed again."""
        return self

    @classmethod
    def preprocessing_of(cls, kind: str) -> type[Preprocessing] | None:
        """Its own class of preprocessing of that kind, if it has one. Loading a saved model asks for it."""
        return None
