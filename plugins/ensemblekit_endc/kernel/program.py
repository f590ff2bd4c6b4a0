"""A chain's modules as a table of steps, and the place of every plane in a thread's workspace.

A plane of H x W pixels takes (H + 1) x (W + 1) vectors. Its last row and column stay zero, and pad both it and
what follows. On the way back each plane is overwritten by the gradient of its values before their activation.
"""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from ensemblekit_endc.chain import Activation, Chain, pooled_side
from ensemblekit_endc.kernel.vectors import LANES

CONVOLUTION, DENSE, MAX_POOL, MEAN_POOL = range(4)


class Planes(NamedTuple):
    """Where the channels between two steps lie in the workspace, counted in vectors."""

    start: int
    channels: int
    height: int
    width: int
    row: int
    plane: int
    activated: int


class Step(NamedTuple):
    """One layer with its activation. `weight` and `bias` are positions among the chain's flattened parameters."""

    kind: int
    source: Planes
    target: Planes
    weight: int = 0
    bias: int = 0
    groups: int = 1
    stride: int = 1


class Program(NamedTuple):
    """What the kernel needs to know of a chain."""

    steps: torch.Tensor  # (steps, fields of a Step)
    pixel_places: torch.Tensor  # (H * W * C,): where each value of a channels-last image goes in the workspace
    spare_plane: int  # the start of room for the largest plane
    workspace_size: int


def translate(chain: Chain) -> Program:
    """The program of `chain`."""
    source = first = _place(0, *chain.input_shape)
    steps: list[Step] = []
    position = 0
    for layer in chain.layers:
        if isinstance(layer, Activation):
            source = source._replace(activated=True)
            steps[-1] = steps[-1]._replace(target=source)
        elif not isinstance(layer, nn.Flatten):
            steps.append(_step(layer, source, position))
            source = steps[-1].target
            position += sum(parameter.numel() for parameter in layer.parameters())

    table = [[step.kind, *step.source, *step.target, *step[3:]] for step in steps]
    rows, columns, channels = torch.meshgrid(
        *map(torch.arange, (first.height, first.width, first.channels)), indexing="ij"
    )
    places = first.start + channels * first.plane + rows * first.row + columns
    spare_plane = _end(source)
    # Images are read 16 values at a time. A smaller one is padded, and the padding lands in the spare plane.
    padded = functional.pad(places.flatten(), (0, max(LANES - places.numel(), 0)), value=spare_plane)
    return Program(torch.tensor(table), padded, spare_plane, spare_plane + first.plane)


def _step(layer: nn.Module, source: Planes, position: int) -> Step:
    if isinstance(layer, nn.Conv2d):
        target = _place(_end(source), layer.out_channels, source.height, source.width)
        return Step(CONVOLUTION, source, target, position, position + layer.weight.numel(), layer.groups)
    if isinstance(layer, nn.Linear):
        target = _place(_end(source), layer.out_features, 1, 1)
        return Step(DENSE, source, target, position, position + layer.weight.numel())
    assert isinstance(layer, nn.MaxPool2d | nn.AvgPool2d)
    assert isinstance(layer.stride, int)
    height, width = (pooled_side(side, layer.stride) for side in (source.height, source.width))
    target = _place(_end(source), source.channels, height, width)
    if isinstance(layer, nn.AvgPool2d):
        return Step(MEAN_POOL, source, target, stride=layer.stride)
    # The largest value has the sign that decided its activation, so the next step can undo that on the small plane.
    return Step(MAX_POOL, source, target._replace(activated=source.activated), stride=layer.stride)


def _place(free: int, channels: int, height: int, width: int) -> Planes:
    row = width + 1
    return Planes(free + row + 1, channels, height, width, row, (height + 1) * row, activated=False)


def _end(planes: Planes) -> int:
    return planes.start + planes.channels * planes.plane
