"""The frozen networks under an ensemble's models, and how each model gets the inputs that are its own."""

from collections.abc import Callable, Sequence
from typing import Any, Self, cast

import attrs
import psutil
import torch
from torch import nn

from ensemblekit.contracts.inputs import (
    Inputs,
    arguments_of,
    call_module,
    join_inputs,
    move_inputs,
    shape_of,
    tensors_of,
)
from ensemblekit.contracts.rows import ConvertedRows, Rows

NO_TRUNK = "rows"


class Trunks(nn.ModuleList):
    """Gives the one input that all models take, or a dict from which each picks its own.

    beside: some models take the preprocessed rows themselves.
    """

    def __init__(self, trunks: Sequence[nn.Module], *, beside: bool) -> None:
        super().__init__(trunks)
        self._beside = beside
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, inputs: Inputs) -> Inputs:
        outputs = {trunk_name(number): call_module(trunk, inputs) for number, trunk in enumerate(self)}
        if self._beside:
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


class TrunkRows(ConvertedRows):
    """Rows that have been through the preprocessing and the trunks."""


@torch.no_grad()
def through_trunks(rows: Rows, model_inputs: Callable[[Inputs], Inputs], batch_size: int) -> Rows:
    """The rows with their trunks' outputs kept, unless those change, differ in shape or would crowd the memory."""
    if not len(rows) or rows.random or rows.own_steps:
        return rows
    batches: list[Inputs] = []
    for prepared in rows.in_order(batch_size):
        batches.append(move_inputs(model_inputs(prepared), torch.device("cpu")))
        size = sum(tensor[0].nbytes for tensor in tensors_of(batches[0])) * len(rows)
        if size > psutil.virtual_memory().total / 4 or shape_of(batches[-1]) != shape_of(batches[0]):
            return rows
    return TrunkRows(rows, join_inputs(batches))
