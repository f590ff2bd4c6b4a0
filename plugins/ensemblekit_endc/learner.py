"""The learners `chain` and `shared_chains`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from ensemblekit import Count, Learner, MemberCount, Range, UsageError, component
from ensemblekit_endc.layout import dense_layers, paper_layers, read_layers

if TYPE_CHECKING:
    from torch import nn


@component
class ChainLearner(Learner):
    """A deep network only a few channels wide: VGG-16's convolutions for images, and linear layers for flat rows.

    width: its channels or neurons; by default 1 for grey images, 2 for colour and 4 for flat rows.
    depth: its layers with weights; by default 13 for images and 3 for flat rows.
    layers: another shape, in place of width and depth, from "conv WIDTH" (3x3), "mix WIDTH" (1x1, with no ReLU),
        "depthwise" (3x3, each channel alone), "pool" (2x2 maximum), "overlap_pool" (the same with stride 1),
        "mean_pool" and "linear WIDTH". Without a WIDTH, a layer keeps the width that it gets, and the last one gives
        the output.
    """

    name = "chain"

    width: Annotated[int, Range(at_least=1, at_most=1024)] | None = None
    depth: Annotated[int, Range(at_least=1, at_most=100)] | None = None
    layers: tuple[str, ...] = ()

    def __attrs_post_init__(self) -> None:
        if self.layers:
            read_layers(self.layers)
            if self.width or self.depth:
                raise ValueError("layers sets the width and the depth, so give either it or them")

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from ensemblekit_endc.groups import GroupedChain

        images = len(input_shape) == 3
        if self.layers:
            layout = read_layers(self.layers)
            if not images and layout[0].kind != "linear":
                raise UsageError(f"the layer {layout[0].kind} takes images, but the rows have shape {input_shape}.")
        elif images:
            width = self.width or min(input_shape[0], 2)
            layout = paper_layers(max(input_shape[1:]), width, self.depth or 13, outputs)
        else:
            layout = dense_layers(self.width or 4, self.depth or 3, outputs)
        return GroupedChain(input_shape, layout, outputs)


@component
class SharedChainsLearner(Learner):
    """One model of several chains for images. They share a first 3x3 convolution and its pool.

    channels: that convolution's.
    layers: each chain's after it, in the words of `chain`. The first is a "conv" or a "mix".
    members: how many chains there are. The method `endc` sets that to what the decomposition needs.
    """

    name = "shared_chains"

    channels: Count = 8
    layers: tuple[str, ...] = ("mix 2", "depthwise", "pool", "conv 1", "linear")
    members: MemberCount = 2

    def __attrs_post_init__(self) -> None:
        if read_layers(self.layers)[0].kind not in ("conv", "mix"):
            raise ValueError('layers must begin with "conv WIDTH" or "mix WIDTH", which reads the shared channels')

    @property
    def members_per_model(self) -> int:
        return self.members

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from ensemblekit_endc.shared import SharedChains

        shape = self.image_shape(input_shape)
        if min(shape[1:]) < 2:
            raise UsageError(f"shared_chains halves its images, and these are {shape[1]}x{shape[2]}. Use chain.")
        return SharedChains(shape, self.channels, read_layers(self.layers), self.members, outputs)
