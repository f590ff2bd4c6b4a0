"""The core's own architectures, as recipes name them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar

from ensemblekit import Count, Learner, Share, component

if TYPE_CHECKING:
    from torch import nn


@component
class Mlp(Learner):
    """Fully connected layers with ReLU, on the flattened input. Several inputs are laid end to end.

    hidden: the layers' widths. With none, it is a linear model.
    """

    name = "mlp"
    several_inputs = True

    hidden: tuple[Count, ...] = (256, 128)
    dropout: Share = 0.0

    def build(self, input_shape: Any, outputs: int) -> nn.Module:
        from ensemblekit.builtin.learners.sequential import EndToEnd, mlp

        if isinstance(input_shape, dict):
            width = sum(map(math.prod, input_shape.values()))
            return EndToEnd(mlp((width,), outputs, self.hidden, self.dropout))

        return mlp(input_shape, outputs, self.hidden, self.dropout)


@component
class LeNet(Learner):
    """LeNet-5 with ReLU and max-pooling: two 5x5 convolutions and three linear layers."""

    name = "lenet"

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from ensemblekit.builtin.learners.sequential import lenet

        return lenet(self.image_shape(input_shape), outputs)


@component
class OneConvolution(Learner):
    """The FDL paper's smallest network: a 3x3 convolution of stride 2, batch norm, ReLU, a pool and a linear layer."""

    name = "one_conv"

    filters: Count = 16

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from ensemblekit.builtin.learners.sequential import one_convolution

        return one_convolution(self.image_shape(input_shape), outputs, self.filters)


@component
class Vgg16(Learner):
    """VGG-16 as it is used on CIFAR: 13 convolutions with batch norm, and one linear layer.

    width: the channels of the first convolution; the others scale with it.
    """

    name = "vgg16"

    width: Count = 64

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from ensemblekit.builtin.learners.sequential import vgg16

        return vgg16(self.image_shape(input_shape)[0], outputs, self.width)


@component
class _SmallImageResNet(Learner):
    blocks: ClassVar[int]

    width: Count = 16

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from ensemblekit.builtin.learners.resnet import ResNet

        return ResNet(self.image_shape(input_shape)[0], outputs, self.blocks, self.width)


@component
class ResNet8(_SmallImageResNet):
    """The shallowest ResNet for small images: one block at each of three sizes. `width` is the first one's channels."""

    name = "resnet8"
    blocks = 1


@component
class ResNet20(_SmallImageResNet):
    """He et al.'s ResNet-20 for small images. `width` is the first block's channels."""

    name = "resnet20"
    blocks = 3


@component
class ResNet32(_SmallImageResNet):
    """He et al.'s ResNet-32 for small images. `width` is the first block's channels."""

    name = "resnet32"
    blocks = 5


LEARNERS = (Mlp, LeNet, OneConvolution, Vgg16, ResNet8, ResNet20, ResNet32)
