"""Dropout masks written into weights, so that a thinned network is an ordinary one."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from ensemblekit import Inputs, UsageError, call_module


def thin_copies(members: Sequence[nn.Module], inputs: Inputs) -> None:
    """Makes every member the first one under masks of its own. `inputs` is any batch (B, ...) that they take."""
    first, *others = members
    if not (draws := _dropouts_before_linear_layers(first, inputs)):
        raise UsageError("the learner has no dropout that feeds a linear layer; for mlp, set learner.dropout.")
    for member in others:
        member.load_state_dict(first.state_dict())
    for member in members:
        for share, names in draws:
            weights = [member.get_parameter(f"{name}.weight") for name in names]
            mask = nn.functional.dropout(torch.ones(weights[0].shape[1]), share)
            for weight in weights:
                weight.mul_(mask.to(weight))


def _dropouts_before_linear_layers(member: nn.Module, inputs: Inputs) -> list[tuple[float, list[str]]]:
    """For each call of a dropout layer: its share, and the layers that it feeds whose weights serve only once."""
    dropped: list[tuple[Tensor, float]] = []
    fed: dict[str, Tensor] = {}
    uses = Counter[Tensor](parameter for _, parameter in member.named_parameters(remove_duplicate=False))

    def mark(layer: nn.Dropout, _: object, output: Tensor) -> Tensor:
        dropped.append((output.clone(), layer.p))  # In eval mode, the output is the input itself.
        return dropped[-1][0]

    def note(name: str, layer: nn.Linear, given: tuple[Tensor, ...]) -> None:
        uses[layer.weight] += name in fed
        fed[name] = given[0]

    with ExitStack() as hooks:
        for name, layer in member.named_modules():
            if isinstance(layer, nn.Dropout) and layer.p:
                hooks.enter_context(layer.register_forward_hook(mark))
            elif isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(partial(note, name)))
        call_module(member, inputs)
    single = [name for name in fed if uses[member.get_parameter(f"{name}.weight")] == 1]
    draws = [(share, [name for name in single if fed[name] is output]) for output, share in dropped]
    return [(share, names) for share, names in draws if names]
