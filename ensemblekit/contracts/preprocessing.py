"""From raw inputs to what models take. Training and prediction share it, and it is saved with the model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.inputs import Inputs
from ensemblekit.contracts.rows import Rows


class InputColumn(NamedTuple):
    """A named part of the input: how it is read, in words, and its `places` in a prepared row."""

    name: str
    reading: str
    places: tuple[int, ...]


class Preprocessing(nn.Module, ABC):
    """`prepare` makes the compact tensors that rows are stored as, and `forward` makes models' inputs of them.

    input_shape: one row's after `forward`, or a dict of them.
    free_axes: rows may come in other sizes than the example's.
    most_rows: of a batch outside training.
    """

    kind: ClassVar[str]
    input_shape: Any
    free_axes = False
    most_rows = 4096

    @property
    def reads(self) -> str:
        """The kind of raw input that it takes. With "table", `prepare` is given a file's path."""
        return self.kind

    @property
    def input_rule(self) -> str:
        """How a user of the ONNX file makes a prepared batch."""
        return "Rows of raw numbers, as in training."

    @property
    def input_names(self) -> tuple[str, ...]:
        """Those of several raw inputs, if it takes several."""
        return ()

    def named_columns(self) -> Sequence[InputColumn]:
        """If a prepared row is one vector of named parts. `check` lists them, and the report gives their importance."""
        return ()

    def cells(self, raw: Any, names: Sequence[str]) -> dict[str, list[str]]:
        """These columns of a raw input as text, with a cell for each row that `prepare` gives."""
        raise UsageError("only the columns of a table can be kept, and this model takes no table.")

    def deciding_tensors(self) -> list[Tensor]:
        """Those that `forward` depends on. While they stay equal, so do a frozen trunk's outputs."""
        return list(self.state_dict().values())

    def description(self) -> dict[str, Any]:
        return {"kind": self.kind, "settings": self.settings()}

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The arguments that make this object again, as JSON."""

    @abstractmethod
    def prepare(self, raw: Any, size: int) -> Iterator[Inputs]:
        """Raw inputs as prepared batches of at most `size` rows. Raises UsageError for what the model cannot take."""

    @abstractmethod
    def example(self) -> Inputs:
        """A prepared batch of two rows."""

    @abstractmethod
    def fit(self, rows: Rows) -> None:
        """Learn what is needed from the training rows, into buffers whose shapes follow from the settings."""
