"""The one interface through which members are run."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import attrs
import torch
from torch import Tensor, nn

from ensemblekit.contracts.seeds import derive_seed
from ensemblekit.contracts.taps import Features, Taps


class Excerpt(Protocol):
    """Converts between tensors in a parameter's shape, and in that of a block which holds only some of it."""

    def part(self, whole: Tensor) -> Tensor: ...

    def whole(self, part: Tensor) -> Tensor: ...


class ParameterBlock(NamedTuple):
    """A tensor that an optimizer updates. Its leading axis divides evenly among `members`, places in the group.

    It is one parameter of each, and bears its name; or else all their parameters, flattened and laid end to end.
    """

    name: str
    tensor: Tensor
    members: Sequence[int]
    excerpt: Excerpt | None = None


@attrs.frozen(kw_only=True)
class Needs:
    """What will be asked of a group.

    input_shape: one row's, if rows are floats of one shape and there are enough of them to pay for any set-up.
    rows: how many it will be given in all, as far as that is known.
    training: gradients of its parameters; without this it only predicts.
    bfloat16: that it runs under autocast.
    unused_weights_shrink: weights with a gradient of zero all shrink by one factor, so blocks may leave them out.
    taps: `forward_tapped`, for the layers of these names.
    input_gradients: gradients of its inputs.
    named_blocks: blocks that bear the names of the members' parameters.
    replay: that its steps are replayed, if it is `replayable`.
    values: that it reads these attributes of the members anew at each step.
    """

    device: torch.device
    input_shape: tuple[int, ...] | None = None
    rows: int = 0
    training: bool = False
    bfloat16: bool = False
    unused_weights_shrink: bool = False
    taps: tuple[str, ...] = ()
    input_gradients: bool = False
    named_blocks: bool = False
    replay: bool = False
    values: tuple[str, ...] = ()


class MemberGroup(ABC):
    """Runs models, here `members`, on a batch, in their mode. It may differ from the plain loop by rounding only.

    A module's class offers its own group through a static method `make_group(members, needs)`, which returns None for
    needs that it cannot meet. `description` is shown to the user. `replayable` is as for a `Component`.
    """

    description: str
    replayable = False

    def __init__(self, members: Sequence[nn.Module]) -> None:
        self.members = members
        self._seeding: tuple[int, Sequence[int]] = (0, ())

    def seed(self, seed: int, numbers: Sequence[int]) -> None:
        """Called before each training step, with the members' numbers in the ensemble."""
        self._seeding = (seed, numbers)

    def next_seeds(self) -> list[int]:
        """For one pass, a seed for each member's dropout that does not depend on its company; none in prediction."""
        seed, numbers = self._seeding
        self._seeding = (seed + 1, numbers)
        return [derive_seed(seed, number) for number in numbers]

    @abstractmethod
    def forward(self, inputs: Any) -> Tensor:
        """From inputs (1, B, ...) that the M models share, or (M, B, ...), to their members' outputs (N, B, K)."""

    def forward_tapped(self, inputs: Any, taps: Taps) -> tuple[Tensor, Features]:
        raise NotImplementedError(f"{type(self).__name__} was offered for taps, but has no forward_tapped")

    @abstractmethod
    def blocks(self) -> list[ParameterBlock]: ...

    def load(self) -> None:  # noqa: B027
        """Copy the members' weights into the blocks, if the group keeps copies. A new group is already loaded."""

    def store(self) -> None:  # noqa: B027
        """Copy the blocks back into the members, if the group keeps copies."""

    def fill_in(self, own: Tensor) -> Tensor:
        """For the engine's use across ranks: from a row for each member of this process to one for every member."""
        return own

    def add_up(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """For the engine's use across ranks: each tensor's sum over the processes."""
        return tensors
