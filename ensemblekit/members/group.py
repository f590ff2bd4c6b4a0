"""The one interface through which members are run."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import torch
from torch import Tensor, nn

from ensemblekit.members.taps import Features, Taps


class ParameterBlock(NamedTuple):
    """A tensor that an optimizer updates. Its leading axis divides evenly among `members`, places in the group."""

    name: str
    tensor: Tensor
    members: range


@attrs.frozen(kw_only=True)
class Needs:
    """What will be asked of a group.

    training: gradients of its parameters; without this it only predicts.
    taps: `forward_tapped`.
    input_gradients: gradients of its inputs.
    named_blocks: blocks that bear the names of the members' parameters.
    values: that it reads these attributes of the members anew at each step.
    """

    device: torch.device
    training: bool = False
    taps: bool = False
    input_gradients: bool = False
    named_blocks: bool = False
    values: tuple[str, ...] = ()


class MemberGroup(ABC):
    """Runs members on a batch, in the mode that they are in. It may differ from the plain loop by rounding only.

    A module's class offers its own group through a static method `make_group(members, needs)`, which returns None for
    needs that it cannot meet. `description` is shown to the user.
    """

    description: str

    def __init__(self, members: Sequence[nn.Module]) -> None:
        self.members = members

    @abstractmethod
    def forward(self, inputs: Tensor) -> Tensor:
        """From inputs (1, B, ...) that members share, or (N, B, ...), to outputs (N, B, K)."""

    def forward_tapped(self, inputs: Tensor, taps: Taps) -> tuple[Tensor, Features]:
        raise NotImplementedError(f"{type(self).__name__} was offered for taps, but has no forward_tapped")

    @abstractmethod
    def blocks(self) -> list[ParameterBlock]: ...

    def load(self) -> None:  # noqa: B027
        """Copy the members' weights into the blocks, if the group keeps copies. A new group is already loaded."""

    def store(self) -> None:  # noqa: B027
        """Copy the blocks back into the members, if the group keeps copies."""
