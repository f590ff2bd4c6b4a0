"""The group that serves any module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ensemblekit.members.group import MemberGroup, ParameterBlock
from ensemblekit.members.taps import Features, Taps
from ensemblekit.seeds import reseed


class LoopGroup(MemberGroup):
    """Calls the members one after another. With `seeds`, each draws its dropout from a stream of its own."""

    description = "plain loop"

    def __init__(self, members: Sequence[nn.Module], seeds: Sequence[int] | None = None) -> None:
        super().__init__(members)
        self._seeds = seeds
        self._passes = 0

    def forward(self, inputs: Tensor) -> Tensor:
        self._passes += 1
        outputs = []
        for place, member in enumerate(self.members):
            if self._seeds:
                reseed(self._seeds[place] + self._passes, inputs.device)
            outputs.append(member(inputs[place % len(inputs)]))
        return torch.stack(outputs)

    def forward_tapped(self, inputs: Tensor, taps: Taps) -> tuple[Tensor, Features]:
        with taps.listening(self.members) as features:
            outputs = self.forward(inputs)
        return outputs, features

    def blocks(self) -> list[ParameterBlock]:
        return [
            ParameterBlock(name, parameter, range(place, place + 1))
            for place, member in enumerate(self.members)
            for name, parameter in member.named_parameters()
        ]
