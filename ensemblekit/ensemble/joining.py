"""Trained ensembles as the members of another, each behind its own preprocessing."""

import copy
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor, nn

from ensemblekit.components.base import component
from ensemblekit.components.kinds import Learner
from ensemblekit.data.preprocessing import Preprocessing
from ensemblekit.data.rows import Rows
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.recipe.options import UNSAVED


class Joined(Preprocessing):
    """A prepared row is each part's prepared row, flattened and laid end to end."""

    kind = "joined"

    def __init__(self, parts: Sequence[Preprocessing]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)
        self._parts = list(parts)
        self.sizes = [part.example()[0].numel() for part in parts]
        self.input_shape = (sum(self.sizes),)

    @property
    def reads(self) -> str:
        return self._parts[0].reads

    def settings(self) -> dict[str, Any]:
        return {"parts": [part.description() for part in self._parts]}

    def example(self) -> Tensor:
        return torch.zeros(2, *self.input_shape)

    def prepare(self, raw: Any, size: int) -> Iterator[Tensor]:
        for batches in zip(*(part.prepare(raw, size) for part in self._parts), strict=True):
            yield torch.cat([batch.flatten(1) for batch in batches], 1)

    def fit(self, rows: Rows) -> None:
        """The parts stay as their own training left them."""

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared.float()


class JoinedRows(Rows):
    """Other rows, prepared anew by each part when first read. They keep their numbers."""

    def __init__(self, rows: Rows, joined: Joined) -> None:
        super().__init__(rows.targets)
        self.index, self._rows, self._joined = rows.index, rows, joined

    @property
    def digest(self) -> str:
        return self._rows.digest

    def read(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        return (self._prepared[batch] for batch in batches)

    @functools.cached_property
    def _prepared(self) -> Tensor:
        prepared = torch.cat([batch for raw in self._rows.raw() for batch in self._joined.prepare(raw, 256)])
        if len(prepared) != len(self):
            raise UsageError(f"there are {len(prepared):,} inputs for {len(self):,} labels.")
        return prepared


class Nested(nn.Module):
    """Gives an ensemble's log-probabilities in the given `order` of its classes, or its standardised value."""

    def __init__(self, ensemble: Ensemble, column: int, order: Sequence[int], target: Sequence[float]) -> None:
        super().__init__()
        self.ensemble = ensemble.requires_grad_(False)
        self._shape = ensemble.preprocessing.example().shape[1:]
        self._columns = slice(column, column + math.prod(self._shape))
        self._order, self._target = list(order), target

    def forward(self, joined: Tensor) -> Tensor:
        answers: Tensor = self.ensemble(joined[:, self._columns].reshape(-1, *self._shape))
        if self._order:
            return answers[:, self._order].clamp_min(1e-30).log()
        offset, scale = self._target
        return (answers[:, None] - offset) / scale


@component
class NestedLearner(Learner):
    """A trained ensemble, with its place in a joined row. The options are those of `Nested`."""

    name = "ensemble"
    trained = True

    source: Ensemble = attrs.field(eq=False, repr=False, metadata=UNSAVED)
    column: int
    order: Sequence[int]
    target: Sequence[float]

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        return Nested(copy.deepcopy(self.source).cpu(), self.column, self.order, self.target)
