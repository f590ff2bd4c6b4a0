"""The group that serves any module."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ensemblekit.errors import RunError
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
            outputs.append(self._call(member, inputs[place % len(inputs)]))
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

    def _call(self, member: nn.Module, inputs: Tensor) -> Tensor:
        return _call(member, inputs)


class CompiledGroup(LoopGroup):
    """Members of one architecture share their compiled code."""

    description = "compiled members"

    def _call(self, member: nn.Module, inputs: Tensor) -> Tensor:
        from torch._dynamo.exc import TorchDynamoException

        try:
            return _compiled_call()(member, inputs)
        except TorchDynamoException as error:
            cause = str(error).splitlines()[0]
            raise RunError(f"torch.compile failed ({cause}). Set train.compile to false.") from error


def _call(member: nn.Module, inputs: Tensor) -> Tensor:
    outputs: Tensor = member(inputs)
    return outputs


@functools.cache
def _compiled_call() -> Callable[[nn.Module, Tensor], Tensor]:
    return torch.compile(_call, dynamic=False)
