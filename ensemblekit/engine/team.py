"""The members, as one stage runs them."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from ensemblekit.members.choice import choose_group
from ensemblekit.members.group import MemberGroup, Needs
from ensemblekit.members.loop import LoopGroup
from ensemblekit.plan.plan import Stage
from ensemblekit.seeds import derive_seed


class Team:
    """`group` holds all members. Where only some take part in a phase, it is the plain loop."""

    def __init__(
        self, members: Sequence[nn.Module], stage: Stage, device: torch.device, *, plain: bool = False
    ) -> None:
        self.members = members
        self._device = device
        self._numbers: dict[tuple[int, ...], Tensor] = {}
        partial = any(phase.members or phase.draw for phase in stage.phases)
        self.group = LoopGroup(members) if partial or plain else choose_group(members, _needs(stage, device))

    def passes(
        self, active: tuple[int, ...], separable: bool, seed: int
    ) -> Iterator[tuple[MemberGroup, tuple[int, ...]]]:
        """The groups that make up one step. Separable members run singly, so that one's activations exist at a time."""
        if not isinstance(self.group, LoopGroup):
            yield self.group, active
            return
        for part in [(member,) for member in active] if separable else [active]:
            yield LoopGroup([self.members[m] for m in part], [derive_seed(seed, m) for m in part]), part

    def numbers(self, members: tuple[int, ...]) -> Tensor:
        if members not in self._numbers:
            self._numbers[members] = torch.tensor(members, device=self._device)
        return self._numbers[members]


def _needs(stage: Stage, device: torch.device) -> Needs:
    objectives = [objective for phase in stage.phases for objective in phase.objectives]
    return Needs(
        device=device,
        training=True,
        taps=any(objective.taps is not None for objective in objectives),
        input_gradients=any(objective.input_gradients for objective in objectives),
        named_blocks=any(phase.rates for phase in stage.phases),
        values=tuple(name for phase in stage.phases for name in phase.values),
    )
