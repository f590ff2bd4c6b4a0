"""What builds a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import attrs

from ensemblekit.contracts.coding import DataInfo
from ensemblekit.contracts.component import Component, component
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.metric import Metric
from ensemblekit.contracts.tasks.base import Task

if TYPE_CHECKING:
    from torch import nn

    from ensemblekit.contracts.inputs import Batch
    from ensemblekit.contracts.preprocessing import Preprocessing


@component
class Tuning:
    """How a pretrained learner wants to be trained.

    Its parameters are `backbone.*` and others. If it is for images, it takes pixels from 0 to 1 in squares of
    `image_size`.
    """

    image_size: int | None
    head_epochs: int
    backbone_rate: float


@component
class Trunk(ABC):
    """A frozen network under models. Equal trunks are one: it runs once for each row, and is stored once."""

    @abstractmethod
    def build(self, input_shape: Any) -> nn.Module:
        """A module from a batch to what the models take: a tensor, or a dict of them."""

    @property
    def padded(self) -> bool:
        """Whether its outputs are (B, L, ...), where zeros at a row's end are padding that its models ignore."""
        return False

    def start(self, trunk: nn.Module) -> None:  # noqa: B027
        """Load its weights. This is not called when a saved model is loaded."""


@attrs.frozen(kw_only=True)
class FitData:
    """What a model that needs no gradients is fitted on. Its batches have all their rows, (R, ...), on the CPU.

    held_out: rows that the model may stop by, and must not learn from; None if there are too few.
    metric: train.metric.
    """

    train: Batch
    held_out: Batch | None
    task: Task
    metric: Metric | None
    seed: int


@component
class Learner(Component, ABC):
    """The architecture of a model: the unit that owns weights, and gives the outputs of one member or of several.

    trained: its modules are ready to use as they are built.
    gradient_free: `fit` trains its modules, and no phase does.
    several_inputs: it takes a dict of shapes, and its modules get those tensors as arguments.
    own_precision: its modules take and give float32, but keep their weights in a type of their own.
    """

    kind = "learner"
    trained: ClassVar[bool] = False
    gradient_free: ClassVar[bool] = False
    several_inputs: ClassVar[bool] = False
    own_precision: ClassVar[bool] = False

    @abstractmethod
    def build(self, input_shape: Any, outputs: int) -> nn.Module:
        """A newly initialised module from (B, *input_shape) to raw scores (B, outputs), or (k, B, outputs)."""

    @property
    def label(self) -> str:
        """What the figures call its members."""
        return self.name

    @property
    def members_per_model(self) -> int:
        """k."""
        return 1

    @property
    def trunk(self) -> Trunk | None:
        """If there is one, the module takes its outputs, and `build` is given their shape."""
        return None

    @property
    def preprocessing(self) -> Preprocessing | None:
        """A fitted preprocessing of its own, whose prepared rows the module takes in place of the data's."""
        return None

    @property
    def tuning(self) -> Tuning | None:
        return None

    def image_shape(self, input_shape: Any) -> tuple[int, int, int]:
        """(C, H, W). Refuses rows that are no images."""
        if len(input_shape) != 3:
            raise UsageError(f"the learner {self.name} takes images, but the rows have shape {input_shape}; try mlp.")
        return input_shape[0], input_shape[1], input_shape[2]

    def settle(self, data: DataInfo) -> Learner:
        """This learner with the options decided that follow from the data. They are saved with the model."""
        return self

    def start(self, member: nn.Module) -> None:
        """Load weights into a module that is about to train. This is not called when a saved model is loaded."""

    def fit(self, model: nn.Module, data: FitData) -> None:
        """Train a gradient-free module, on the CPU. It may replace its buffers by ones of other shapes."""
        raise NotImplementedError
