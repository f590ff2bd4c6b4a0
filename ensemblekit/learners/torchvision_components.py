"""torchvision's classifiers, as recipes name them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from ensemblekit.components.base import component
from ensemblekit.components.kinds import Learner
from ensemblekit.learners.components import image_shape

if TYPE_CHECKING:
    from torch import nn


@component
class _FromTorchvision(Learner):
    stem: Literal["standard", "small"] = "standard"

    @property
    def architecture(self) -> str:
        return self.name

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from ensemblekit.learners.torchvision_models import classifier

        return classifier(self.architecture, image_shape(self, input_shape), outputs, self.stem == "small")


@component
class Torchvision(_FromTorchvision):
    """Any of torchvision's classifiers, fitted to the data's channels and classes.

    model: its name there, such as "mobilenet_v3_small".
    stem: "small" starts with a 3x3 convolution of stride 1 and no pool, which suits images of about 32x32.
    """

    name = "torchvision"

    model: str

    @property
    def architecture(self) -> str:
        return self.model


@component
class ResNet18(_FromTorchvision):
    """torchvision's ResNet-18. Its options are those of `torchvision`."""

    name = "resnet18"


@component
class ResNet50(_FromTorchvision):
    """torchvision's ResNet-50. Its options are those of `torchvision`."""

    name = "resnet50"


TORCHVISION_LEARNERS = (Torchvision, ResNet18, ResNet50)
