"""The group that serves any module."""

import torch
from torch import Tensor

from ensemblekit.members.group import MemberGroup, ParameterBlock
from ensemblekit.members.taps import Features, Taps
from ensemblekit.seeds import reseed


class LoopGroup(MemberGroup):
    """Calls the members one after another."""

    description = "plain loop"

    def forward(self, inputs: Tensor) -> Tensor:
        seeds, outputs = self.next_seeds(), []
        for place, member in enumerate(self.members):
            if seeds:
                reseed(seeds[place], inputs.device)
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
