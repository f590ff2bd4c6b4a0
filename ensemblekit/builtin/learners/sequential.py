"""The architectures that are one layer after another. Image shapes are (C, H, W)."""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn


class EndToEnd(nn.Module):
    """Gives a network several inputs as one vector."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *positional: Tensor, **named: Tensor) -> Tensor:
        flat = [part.flatten(1) if part.dim() > 1 else part[:, None] for part in (*positional, *named.values())]
        outputs: Tensor = self.network(torch.cat(flat, 1))
        return outputs


def mlp(input_shape: tuple[int, ...], outputs: int, hidden: tuple[int, ...], dropout: float) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    width = math.prod(input_shape)
    for number, next_width in enumerate(hidden, 1):
        layers[f"linear{number}"] = nn.Linear(width, next_width)
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
        if dropout:
            layers[f"dropout{number}"] = nn.Dropout(dropout)
        width = next_width
    layers["classifier"] = nn.Linear(width, outputs)
    return nn.Sequential(layers)


def lenet(shape: tuple[int, int, int], outputs: int) -> nn.Module:
    channels, *sides = shape
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, (width, least_unpadded) in enumerate(((6, 32), (16, 8)), 1):
        # As in the original, 28x28 is padded to 32x32; still smaller planes are padded so that something is left.
        padding = 0 if min(sides) >= least_unpadded else 2
        layers[f"conv{number}"] = nn.Conv2d(channels, width, 5, padding=padding)
        # Pooling before ReLU gives the same numbers for a quarter of ReLU's work.
        layers[f"pool{number}"] = nn.MaxPool2d(2, ceil_mode=True)
        layers[f"relu{number}"] = nn.ReLU()
        channels, sides = width, [math.ceil((side + 2 * padding - 4) / 2) for side in sides]
    layers["dense"] = mlp((channels, *sides), outputs, (120, 84), dropout=0)
    return nn.Sequential(layers)


def one_convolution(shape: tuple[int, int, int], outputs: int, filters: int) -> nn.Module:
    channels, height, width = shape
    return nn.Sequential(
        OrderedDict(
            conv=nn.Conv2d(channels, filters, 3, stride=2, padding=1, bias=False),
            norm=nn.BatchNorm2d(filters),
            pool=nn.MaxPool2d(2, ceil_mode=True),
            relu=nn.ReLU(),
            flatten=nn.Flatten(),
            classifier=nn.Linear(filters * math.ceil(height / 4) * math.ceil(width / 4), outputs),
        )
    )


def vgg16(channels: int, outputs: int, width: int) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for block, (depth, multiple) in enumerate(((2, 1), (2, 2), (3, 4), (3, 8), (3, 8)), 1):
        for number in range(1, depth + 1):
            layers[f"conv{block}_{number}"] = nn.Conv2d(channels, width * multiple, 3, padding=1, bias=False)
            layers[f"norm{block}_{number}"] = nn.BatchNorm2d(channels := width * multiple)
            layers[f"relu{block}_{number}"] = nn.ReLU(inplace=True)
        layers[f"pool{block}"] = nn.MaxPool2d(2, ceil_mode=True)
    layers.update(mean=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), classifier=nn.Linear(channels, outputs))
    return nn.Sequential(layers)
