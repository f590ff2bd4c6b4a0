"""The kinds of component, each with its contract. N counts members, B rows, K outputs per member and C scores."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from ensemblekit.components.base import Component, NonNegative, Positive, component

if TYPE_CHECKING:
    from collections import defaultdict
    from pathlib import Path

    import matplotlib.figure
    from torch import Tensor, nn

    from ensemblekit.data.dataset import Dataset
    from ensemblekit.objectives.step import Step
    from ensemblekit.plan.actions import Action, EpochFigures
    from ensemblekit.plan.plan import Plan, Setup
    from ensemblekit.plan.schedules import Progress
    from ensemblekit.recipe.schema import Train
    from ensemblekit.reporting.view import RunView
    from ensemblekit.task import Coding, DataInfo, Matrix


@component
class DataSource(Component, ABC):
    """Where rows come from."""

    kind = "data"

    @abstractmethod
    def build(self, train: Train) -> Dataset: ...

    def describe(self) -> DataInfo | None:
        """What the data is, if that is known without reading it. It lets `check` do without a download."""
        return None

    @classmethod
    def reads(cls, path: Path) -> bool:
        """Whether `--data path` means this source, with its option `path` set to it."""
        return False


@component
class Tuning:
    """How a pretrained learner wants to be trained.

    Its module takes pixels from 0 to 1 in squares of `image_size`, and its parameters are `backbone.*` and others.
    """

    image_size: int
    head_epochs: int
    backbone_rate: float


@component
class Learner(Component, ABC):
    """A member's architecture. A `trained` one's modules are ready to use as they are built."""

    kind = "learner"
    trained: ClassVar[bool] = False

    @abstractmethod
    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        """A newly initialised module from (B, *input_shape) to raw scores (B, outputs)."""

    def start(self, member: nn.Module) -> None:
        """Load weights into a member that is about to train. This is not called when a saved model is loaded."""

    @property
    def tuning(self) -> Tuning | None:
        return None


@component
class Decomposition(Component, ABC):
    """Which classes each member tells apart."""

    kind = "decomposition"

    @abstractmethod
    def build(self, classes: int) -> Matrix | None:
        """A row of +1, -1 and 0 (not seen) for each member, or None if every member sees the whole task."""


@component
class Aggregator(Component, ABC):
    """How members' outputs become one answer.

    A `learned` one has parameters, which a phase trains. A `fitted` one's module has `fit(outputs, targets)`, which is
    called with the validation rows once the members are trained. Neither may send gradient to members.
    """

    kind = "aggregator"
    learned: ClassVar[bool] = False
    fitted: ClassVar[bool] = False

    @abstractmethod
    def build(self, coding: Coding) -> nn.Module:
        """A module from outputs (N, B, K) to scores (B, C): logits of the classes, or the regression value."""

    def refuses(self, coding: Coding) -> str | None:
        """Why it cannot combine such outputs, if it cannot."""
        return None


@component
class Loss(Component, ABC):
    """A member's loss on its own task. `serves` names the kinds of output that it is for."""

    kind = "loss"
    serves: ClassVar[tuple[str, ...]]

    @abstractmethod
    def build(self, coding: Coding) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        """A function of outputs (N, B, K), targets (N, B) and the members' numbers (N,), giving losses (N,).

        Targets are class numbers for logits, values for regression, and +1, -1 or 0 (to ignore) for binary scores.
        """

    @property
    def boundary(self) -> float:
        """The binary score of a member that is undecided."""
        return 0.0


@component
class Objective(Component, ABC):
    """One term of a phase's loss.

    A `separable` one gives each member a loss that no other member affects, so members may run one at a time. One with
    `input_gradients` differentiates with respect to the inputs.
    """

    kind = "objective"
    separable: ClassVar[bool] = False
    input_gradients: ClassVar[bool] = False

    weight: NonNegative = 1.0

    @abstractmethod
    def build(self) -> Callable[[Step], Tensor]:
        """A function giving the unweighted loss of a step: one number, or one for each of its members."""

    @property
    def taps(self) -> tuple[str, ...] | None:
        """The layers that it will pass to `Step.features`, if it reads any."""
        return None

    def refuses(self, coding: Coding) -> str | None:
        """Why it cannot serve such outputs, if it cannot."""
        return None


@component
class Diversity(Objective):
    """An objective that compares members on the same rows."""

    kind = "diversity"


@component
class Method(Component, ABC):
    """A way to train an ensemble. `defaults` is a partial recipe, which lies under the user's."""

    kind = "method"
    defaults: ClassVar[Mapping[str, Any]] = {}

    @abstractmethod
    def plan(self, setup: Setup) -> Plan: ...


@component
class Metric(Component, ABC):
    """A figure of merit. Every registered metric of the run's `task` is reported."""

    kind = "metric"
    task: ClassVar[str] = "classification"

    @abstractmethod
    def build(self) -> Callable[[Tensor, Tensor], Tensor]:
        """A function of probabilities (B, C) or values (B,), and targets (B,), giving one number or one per class."""


class Stepper(Protocol):
    """What the engine uses of a torch optimizer. Each state tensor but "step" has its parameter's shape."""

    param_groups: list[dict[str, Any]]
    state: defaultdict[Tensor, Any]

    def step(self) -> object: ...


@component
class Optimizer(Component, ABC):
    """How gradients become steps."""

    kind = "optimizer"

    lr: Positive = 1e-3
    weight_decay: NonNegative = 0.0

    @abstractmethod
    def build(self, groups: list[dict[str, Any]]) -> Stepper:
        """A torch optimizer, or its like, over these parameter groups. The engine sets each group's "lr"."""


@component
class Schedule(Component, ABC):
    """How the learning rate moves through a stage."""

    kind = "schedule"

    @abstractmethod
    def rate(self, base: float, at: Progress) -> float: ...


@component
class Controller(Component, ABC):
    """Reads each epoch's figures and tells the engine what to do about them."""

    kind = "controller"

    @abstractmethod
    def after_epoch(self, figures: EpochFigures, state: dict[str, Any]) -> Sequence[Action]:
        """`state` starts empty, is the controller's to change, and is checkpointed as JSON."""


@component
class Figure(Component, ABC):
    """A picture in the report. Every registered one is drawn for the runs that it `applies` to."""

    kind = "figure"
    title: ClassVar[str]
    inches: ClassVar[tuple[float, float]] = (5.5, 4.2)

    @abstractmethod
    def applies(self, run: RunView) -> bool: ...

    @abstractmethod
    def draw(self, run: RunView, canvas: matplotlib.figure.Figure) -> None: ...


KINDS: tuple[type[Component], ...] = (
    Method,
    Learner,
    DataSource,
    Decomposition,
    Aggregator,
    Diversity,
    Objective,
    Loss,
    Metric,
    Optimizer,
    Schedule,
    Controller,
    Figure,
)
