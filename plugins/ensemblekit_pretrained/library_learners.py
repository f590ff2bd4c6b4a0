"""torchvision's and timm's classifiers, as recipes name them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from ensemblekit import Index, Learner, NonNegative, Range, Tuning, UsageError, component

if TYPE_CHECKING:
    from types import ModuleType

    from torch import nn


@component
class _FromLibrary(Learner):
    pretrained: bool = False
    frozen: Annotated[float, Range(at_least=0, at_most=1)] = 0.75
    backbone_rate: NonNegative = 0.1
    head_epochs: Index = 2

    @property
    def architecture(self) -> str:
        return self.name

    @property
    def library(self) -> ModuleType:
        from ensemblekit_pretrained import torchvision_models

        return torchvision_models

    @property
    def tuning(self) -> Tuning | None:
        if not self.pretrained:
            return None
        size = self.library.image_size(self.architecture)
        return Tuning(image_size=size, head_epochs=self.head_epochs, backbone_rate=self.backbone_rate)

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from ensemblekit_pretrained.fine_tuned import FineTuned

        shape = self.image_shape(input_shape)
        if not self.pretrained:
            return self.from_scratch(shape, outputs)
        backbone = self.library.backbone(self.architecture, shape)
        return FineTuned(backbone, shape, outputs, self.library.statistics(self.architecture), self.frozen)

    def start(self, member: nn.Module) -> None:
        if not self.pretrained:
            return
        try:
            self.library.load_weights(self.architecture, member.backbone, member.shape)
        except Exception as error:  # Each hub client has errors of its own.
            raise UsageError(
                f"the weights of {self.architecture} could not be fetched: {error}. Connect to the network once; they "
                "are cached after that."
            ) from None

    def from_scratch(self, shape: tuple[int, int, int], outputs: int) -> nn.Module:
        model: nn.Module = self.library.classifier(self.architecture, shape, outputs)
        return model


@component
class _FromTorchvision(_FromLibrary):
    stem: Literal["standard", "small"] = "standard"

    def __attrs_post_init__(self) -> None:
        if self.pretrained and self.stem == "small":
            raise ValueError("pretrained weights need the standard stem")

    def from_scratch(self, shape: tuple[int, int, int], outputs: int) -> nn.Module:
        model: nn.Module = self.library.classifier(self.architecture, shape, outputs, self.stem == "small")
        return model


@component
class Torchvision(_FromTorchvision):
    """Any of torchvision's classifiers, fitted to the data's channels and classes.

    model: its name there, such as "mobilenet_v3_small".
    stem: "small" starts with a 3x3 convolution of stride 1 and no pool, which suits images of about 32x32.
    pretrained: start from the library's weights, with their image size and normalisation, and with batch norm frozen.
    frozen: the share of a pretrained backbone's parameter tensors, from the first, that never trains.
    backbone_rate: the rest of it trains at this multiple of the learning rate.
    head_epochs: the new classifier first trains alone for so many epochs, before train.epochs.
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


@component
class Timm(_FromLibrary):
    """Any of timm's classifiers, such as "resnet18.a1_in1k". The other options are those of `torchvision`."""

    name = "timm"

    model: str

    @property
    def architecture(self) -> str:
        return self.model

    @property
    def library(self) -> ModuleType:
        from ensemblekit import require

        require("timm", "timm")
        from ensemblekit_pretrained import timm_models

        return timm_models


LIBRARY_LEARNERS = (Torchvision, ResNet18, ResNet50, Timm)
