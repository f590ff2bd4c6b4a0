"""Preprocessing for rows of several inputs."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from ensemblekit.contracts.arrays import is_sparse
from ensemblekit.contracts.errors import RowError, UsageError
from ensemblekit.contracts.inputs import Inputs, count_rows
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.contracts.rows import Rows
from ensemblekit.data.array_files import ArrayFile
from ensemblekit.data.as_given import is_ragged


class Several(Preprocessing):
    """Takes a tuple or a dict of inputs, each with a preprocessing of its own."""

    kind = "several"

    def __init__(self, parts: Mapping[str, Preprocessing]) -> None:
        super().__init__()
        self._parts = dict(parts)
        self.parts = nn.ModuleList(parts.values())

        self.input_shape = {name: part.input_shape for name, part in parts.items()}
        self.free_axes = any(part.free_axes for part in parts.values())

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self._parts)

    def settings(self) -> dict[str, Any]:
        return {"parts": {name: part.description() for name, part in self._parts.items()}}

    def example(self) -> Inputs:
        return {name: part.example() for name, part in self._parts.items()}

    def forward(self, prepared: dict[str, Inputs]) -> Inputs:
        return {name: part(prepared[name]) for name, part in self._parts.items()}

    def fit(self, rows: Rows) -> None:
        for name, part in self._parts.items():
            part.fit(_OneInput(rows, name))

    def prepare(self, raw: Any, size: int) -> Iterator[Inputs]:
        given = self._by_name(raw)
        size = 1 if any(map(is_ragged, given)) else size
        # An input of one number for each row may come without an axis for it.
        given = [
            np.asarray(own)[:, None] if part.input_shape == (1,) and len(getattr(own, "shape", ())) == 1 else own
            for part, own in zip(self._parts.values(), given, strict=True)
        ]
        streams = [self._prepare_one(name, own, size) for name, own in zip(self._parts, given, strict=True)]
        for batches in itertools.zip_longest(*streams):
            if any(batch is None for batch in batches) or len(set(map(count_rows, batches))) > 1:
                raise UsageError(f"the inputs {', '.join(self._parts)} differ in their number of rows.")
            yield dict(zip(self._parts, batches, strict=True))

    def _prepare_one(self, name: str, raw: Any, size: int) -> Iterator[Inputs]:
        try:
            yield from self._parts[name].prepare(raw, size)
        except RowError as error:
            raise RowError(f"in the input {name!r}, {error.message}", error.row) from None
        except UsageError as error:
            raise UsageError(f"in the input {name!r}, {error}") from None

    def _by_name(self, raw: Any) -> list[Any]:
        if isinstance(raw, ArrayFile):
            return [raw.named(name) for name in self._parts]
        if isinstance(raw, Mapping) and all(name in raw for name in self._parts):
            return [raw[name] for name in self._parts]
        if not all(name.isdecimal() for name in self._parts):
            raise UsageError(f"the model takes its inputs by name, as a dict of {', '.join(self._parts)}.")
        if not (isinstance(raw, tuple | list) and len(raw) == len(self._parts)):
            raise UsageError(f"the model takes a tuple of {len(self._parts)} inputs.")
        return list(raw)


class _OneInput(Rows):
    def __init__(self, rows: Rows, name: str) -> None:
        super().__init__(rows.targets)
        self._rows, self._name, self.own_steps = rows, name, rows.own_steps

    @property
    def digest(self) -> str:
        return self._rows.digest

    def read(self, batches: Sequence[Tensor], seed: int = 0) -> Iterator[Inputs]:
        for inputs in self._rows.read([self.index[batch] for batch in batches], seed):
            assert isinstance(inputs, dict)
            yield inputs[self._name]


def several_inputs(x: Any) -> dict[str, Any] | None:
    """By name, if `x` is a dict of inputs, or a tuple of arrays that have equally many rows."""
    if isinstance(x, Mapping) and not is_sparse(x):
        return {str(name): part for name, part in x.items()}
    if isinstance(x, tuple) and x and all(getattr(part, "shape", ()) for part in x):
        if len({part.shape[0] for part in x}) > 1:
            raise UsageError(f"the inputs have {' and '.join(str(part.shape[0]) for part in x)} rows.")
        return {str(place): part for place, part in enumerate(x)}
    return None
