"""The preprocessing of an ensemble whose models each have their own."""

from collections.abc import Iterator, Sequence
from typing import Any

from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.inputs import Inputs, shape_of, tensors_of
from ensemblekit.contracts.learner import Learner
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.contracts.rows import Rows


class PerModel(Preprocessing):
    """Prepares rows for every model. Where they differ in that, a batch is a dict with an entry for each way.

    The models keep their preprocessings' weights, and run them.
    names: for each model, its entry; None if there is only one way.
    """

    kind = "per_model"

    def __init__(self, parts: Sequence[Preprocessing]) -> None:
        super().__init__()
        self._parts = tuple(parts)
        ways = [repr((part.description(), [t.dtype for t in tensors_of(part.example())])) for part in parts]
        self._firsts = sorted({ways.index(way) for way in ways})
        self.names = [f"model{ways.index(way)}" if len(self._firsts) > 1 else None for way in ways]
        self.input_shape = shape_of(self.example())
        self.free_axes = any(part.free_axes for part in parts)

    @property
    def reads(self) -> str:
        return self._parts[0].reads

    @property
    def input_names(self) -> tuple[str, ...]:
        return self._parts[0].input_names

    @property
    def input_rule(self) -> str:
        if len(self._firsts) == 1:
            return self._parts[0].input_rule
        return " ".join(f"model{first}: {self._parts[first].input_rule}" for first in self._firsts)

    def cells(self, raw: Any, names: Sequence[str]) -> dict[str, list[str]]:
        return self._parts[0].cells(raw, names)

    def settings(self) -> dict[str, Any]:
        return {"parts": [part.description() for part in self._parts]}

    def example(self) -> Inputs:
        return self._joined([part.example() for part in self._parts])

    def prepare(self, raw: Any, size: int) -> Iterator[Inputs]:
        """Each part reads the rows, since each may have its own reason to refuse them."""
        return map(self._joined, zip(*(part.prepare(raw, size) for part in self._parts), strict=True))

    def fit(self, rows: Rows) -> None:
        """The parts stay as their own training left them."""

    def forward(self, prepared: Inputs) -> Inputs:
        return prepared

    def _joined(self, batches: Sequence[Inputs]) -> Inputs:
        return {f"model{first}": batches[first] for first in self._firsts} if len(self._firsts) > 1 else batches[0]


def own_preprocessing(learners: Sequence[Learner]) -> PerModel | None:
    """None if the learners take the data's."""
    parts = [own for learner in learners if (own := learner.preprocessing) is not None]
    if parts and len(parts) < len(learners):
        raise UsageError("either every learner has a preprocessing of its own, as finished runs do, or none has.")
    return PerModel(parts) if parts else None
