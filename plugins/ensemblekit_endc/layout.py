"""The words that describe a chain's layers, and the default layouts. Nothing here needs torch."""

import re
from typing import NamedTuple

FORMS = "conv WIDTH, mix WIDTH, depthwise, pool, overlap_pool, mean_pool, linear WIDTH"
POOLS = ("pool", "overlap_pool", "mean_pool")

_BLOCKS = 5
# On images too small to be halved five times, these blocks are the first to end in a halving.
_HALVING_ORDER = (4, 3, 1, 0, 2)


class Layer(NamedTuple):
    """A layer's kind, and the number of channels or neurons that it gives. None keeps the number that it gets."""

    kind: str
    width: int | None = None


def read_layers(texts: tuple[str, ...]) -> list[Layer]:
    """Raises ValueError for a layout that no input could make sense of."""
    layers: list[Layer] = []
    for text in texts:
        if not re.fullmatch(r"(conv|mix|linear)( [1-9][0-9]{0,3})?|depthwise|(overlap_|mean_)?pool", text):
            raise ValueError(f"layers has {text!r}. Allowed: {FORMS}; a width is from 1 to 9999 and may be left out")
        kind, _, width = text.partition(" ")
        if kind != "linear" and layers and layers[-1].kind == "linear":
            raise ValueError(f"layers has {text!r} after a linear layer, which leaves no image")
        layers.append(Layer(kind, int(width) if width else None))
    if all(layer.kind in POOLS for layer in layers):
        raise ValueError("layers needs a layer with weights")
    return layers


def paper_layers(side: int, width: int, depth: int, outputs: int) -> list[Layer]:
    """VGG's five blocks, with the pools that bring an image whose longer side is `side` down to one pixel."""
    halvings = side.bit_length() - 1
    layers: list[Layer] = []
    remaining = depth
    for block in range(_BLOCKS):
        for _ in range((depth + block) // _BLOCKS):
            remaining -= 1
            layers.append(Layer("conv", width if remaining else outputs))
        if block in _HALVING_ORDER[:halvings]:
            pools = 1 + (max(halvings - _BLOCKS, 0) if block == 0 else 0)
            layers += [Layer("pool")] * pools
            side >>= pools
        elif side % 2 and side > 1:
            layers.append(Layer("overlap_pool"))
            side -= 1
    return layers


def dense_layers(width: int, depth: int, outputs: int) -> list[Layer]:
    """A fully connected chain."""
    return [Layer("linear", width)] * (depth - 1) + [Layer("linear", outputs)]
