"""From raw inputs to what models take. Training and prediction share it, and it is saved with the model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from torch import nn

from ensemblekit.contracts.inputs import Inputs
from ensemblekit.contracts.rows import Rows


class Preprocessing(nn.Module, ABC):
    """`prepare` makes the compact tensors that rows are stored as, and `forward` makes models' inputs of them.

    input_shape: one row's after `forward`, or a dict of them.
    free_axes: rows may come in other sizes than the example's.
    """

    kind: ClassVar[str]
    input_shape: Any
    free_axes = False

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
