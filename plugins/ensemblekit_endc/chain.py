"""A chain as an ordinary module. The member groups read their layers from it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ensemblekit import UsageError
from ensemblekit_endc.layout import POOLS, Layer

_NOISE = 0.1


class Activation(nn.Module):
    """Marks the place of a ReLU, whose slope the chain decides."""


class Leaky(nn.Module):
    """`leak`, from 0 to 1, is its hidden activations' slope below zero in train mode."""

    leak = 0.0

    @property
    def slope(self) -> float:
        """That slope in the current mode."""
        if not 0 <= self.leak <= 1:
            raise UsageError(f"a chain's leak must be from 0 to 1, and is {self.leak}.")
        return self.leak if self.training else 0.0


class Chain(Leaky):
    """From (B, *input_shape) to (B, outputs): the value before the last ReLU, which the loss applies.

    That ReLU commutes with the max-pools after it, so `chain(x).relu()` is the paper's output.
    """

    def __init__(self, input_shape: tuple[int, ...], layout: Sequence[Layer], outputs: int = 1) -> None:
        super().__init__()
        self.input_shape = input_shape
        self.layout = tuple(layout)
        self.outputs = outputs
        self.layers = nn.Sequential()
        last_weighted = max(place for place, layer in enumerate(layout) if layer.kind not in POOLS)
        shape = input_shape
        for place, layer in enumerate(layout):
            if layer.kind == "linear" and len(shape) > 1:
                self.layers.append(nn.Flatten())
                shape = (math.prod(shape),)
            module, shape = _make_layer(layer.kind, shape, layer.width or (outputs if place == last_weighted else None))
            self.layers.append(module)
            if layer.kind not in (*POOLS, "mix") and place < last_weighted:
                self.layers.append(Activation())
        if shape[0] != outputs or math.prod(shape) != outputs:
            raise UsageError(
                f"the chain's layers turn inputs of shape {input_shape} into {shape}, where {outputs} output(s) are "
                'needed. End them with "linear".'
            )

    def forward(self, inputs: Tensor) -> Tensor:
        slope = self.slope
        for layer in self.layers:
            inputs = functional.leaky_relu(inputs, slope) if isinstance(layer, Activation) else layer(inputs)
        return inputs.flatten(1)


def _make_layer(kind: str, shape: tuple[int, ...], width: int | None) -> tuple[nn.Module, tuple[int, ...]]:
    """The module and the shape of its output."""
    channels, *sides = shape
    if kind in POOLS:
        stride = 1 if kind == "overlap_pool" else 2
        pool = nn.AvgPool2d if kind == "mean_pool" else nn.MaxPool2d
        window = (min(sides[0], 2), min(sides[1], 2))
        return pool(window, stride), (channels, *(pooled_side(side, stride) for side in sides))
    width = channels if kind == "depthwise" else width or channels
    if kind == "linear":
        module: nn.Conv2d | nn.Linear = nn.Linear(channels, width)
    elif kind == "mix":
        module = nn.Conv2d(channels, width, 1)
    else:
        module = nn.Conv2d(channels, width, 3, padding=1, groups=channels if kind == "depthwise" else 1)
    _initialise(module)
    return module, (width, *sides)


def pooled_side(side: int, stride: int) -> int:
    return max(side - 2, 0) // stride + 1


@torch.no_grad()
def _initialise(layer: nn.Conv2d | nn.Linear) -> None:
    """Start near the identity: with so few channels, a random start often lets nothing through the ReLUs."""
    assert layer.bias is not None
    layer.bias.zero_()
    width, fan_in = layer.weight.shape[:2]
    pointwise = layer.weight.numel() == width * fan_in
    if pointwise and width != fan_in:
        layer.weight.normal_(0, fan_in**-0.5)
        return
    layer.weight.normal_(0, _NOISE * fan_in**-0.5)
    centres = layer.weight.view(width, fan_in) if pointwise else layer.weight[..., 1, 1]
    centres[torch.arange(width), torch.arange(width) % fan_in] += 1
