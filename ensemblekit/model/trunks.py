"""The frozen networks under an ensemble's models, and how each model gets the inputs that are its own."""

from collections.abc import Sequence
from typing import Any, Self, cast

import attrs
from torch import nn

from ensemblekit.contracts.inputs import (
    Inputs,
    arguments_of,
    call_module,
)

NO_TRUNK = "rows"


class Trunks(nn.ModuleList):
    """Gives the one input that all models take, or a dict from which each picks its own.

    beside: some models take the preprocessed rows themselves.
    """

    def __init__(self, trunks: Sequence[nn.Module], *, beside: bool) -> None:
        super().__init__(trunks)
        self.beside = beside
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, inputs: Inputs) -> Inputs:
        outputs = {trunk_name(number): call_module(trunk, inputs) for number, trunk in enumerate(self)}
        if self.beside:
            outputs[NO_TRUNK] = inputs
        return outputs if len(outputs) > 1 else cast("Inputs", next(iter(outputs.values())))


def trunk_name(number: int) -> str:
    return f"trunk{number}"


@attrs.frozen
class Pick:
    """A hook before a model's forward pass, which takes its own from the inputs of all models."""

    name: str

    def __call__(self, _: nn.Module, positional: Any, named: dict[str, Inputs]) -> tuple[Any, dict[str, Any]]:
        return arguments_of(named[self.name])
