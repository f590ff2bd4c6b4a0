"""The learners `image_encoder` and `text_encoder`."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from ensemblekit import (
    Count,
    DataInfo,
    Index,
    Learner,
    Positive,
    Range,
    Share,
    Trunk,
    Tuning,
    UsageError,
    component,
    evolve,
)
from ensemblekit_pretrained.architecture import (
    IMAGE_FAMILIES,
    RESNET_FAMILIES,
    TEXT_FAMILIES,
    Architecture,
    read_architecture,
)

if TYPE_CHECKING:
    from torch import nn


@component
class FirstBlocks(Trunk):
    """An encoder's embeddings and its first `depth` blocks."""

    model: str
    architecture: Architecture
    depth: int

    @property
    def padded(self) -> bool:
        return self.architecture.family in TEXT_FAMILIES

    def build(self, input_shape: Any) -> nn.Module:
        from ensemblekit_pretrained.image_networks import ImageTrunk
        from ensemblekit_pretrained.text_networks import TextTrunk

        if self.architecture.family in RESNET_FAMILIES:
            from ensemblekit_pretrained.resnets import ResNetTrunk

            return ResNetTrunk(self.architecture, self.depth, input_shape[0])
        if self.architecture.family in TEXT_FAMILIES:
            return TextTrunk(self.architecture, self.depth)
        return ImageTrunk(self.architecture, self.depth, input_shape)

    def start(self, trunk: Any) -> None:
        trunk.load(self.model)


@component
class _Encoder(Learner):
    families: ClassVar[tuple[str, ...]]

    model: str
    blocks: Index
    rank: Count | None = None
    architecture: Architecture | None = None
    first_scores: tuple[float, ...] = ()

    def build(self, input_shape: Any, outputs: int) -> nn.Module:
        from ensemblekit_pretrained.adapters import adapt
        from ensemblekit_pretrained.head import start_at

        member = self._member(outputs)
        if self.first_scores:
            start_at(member.get_submodule("head"), self.first_scores)
        if self.rank:
            adapt(member.get_submodule("backbone"), self.rank)
        return member

    @property
    def label(self) -> str:
        return self.model.rstrip("/").rpartition("/")[2]

    @property
    def trunk(self) -> Trunk:
        return FirstBlocks(model=self.model, architecture=self._sizes, depth=self._sizes.depth - self.blocks)

    def settle(self, data: DataInfo) -> Learner:
        architecture = self._read_sizes()
        if self.blocks > architecture.depth:
            raise UsageError(f"learner.blocks is {self.blocks}, and {architecture.depth} of {self.model} are used.")
        if self.rank and architecture.stages:
            raise UsageError(f"learner.rank adapts linear layers, and the blocks of {self.model} have none.")
        self._check_data(data, architecture)
        return evolve(self, architecture=architecture, first_scores=data.first_scores)

    def start(self, member: Any) -> None:
        member.load(self.model)

    def _tuning(self, image_size: int | None, backbone_rate: float) -> Tuning:
        """Without blocks there may be no weight to slow down."""
        return Tuning(image_size=image_size, head_epochs=0, backbone_rate=backbone_rate if self.blocks else 1.0)

    @property
    def _sizes(self) -> Architecture:
        return self.architecture or self._read_sizes()

    def _read_sizes(self) -> Architecture:
        return read_architecture(self.model, self.families)

    @abstractmethod
    def _member(self, outputs: int) -> nn.Module: ...

    @abstractmethod
    def _check_data(self, data: DataInfo, architecture: Architecture) -> None: ...


@component
class ImageEncoder(_Encoder):
    """The last blocks of a pretrained DINOv2, ViT or ResNet, and a head. The others are frozen and shared.

    model: its name on Hugging Face, or its folder.
    blocks: how many a member owns. With 0 it owns only a head.
    rank: leave those blocks frozen, and train LoRA adapters of this rank on them.
    architecture: is read from the model's config.json.
    first_scores: the head's first answer, which follows from the training rows.
    image_size: the side that photos are scaled to.
    backbone_rate: the blocks' learning rate, as a share of the head's.
    dropout: before the head.
    patch_share: the share of a photo's patches that a transformer's member sees in a training step.
    """

    name = "image_encoder"
    families = IMAGE_FAMILIES

    model: str = "facebook/dinov2-small"
    blocks: Index = 1
    image_size: Count = 224
    backbone_rate: Positive = 0.16
    dropout: Share = 0.2
    patch_share: Annotated[float, Range(above=0, at_most=1)] = 0.5

    @property
    def tuning(self) -> Tuning:
        return self._tuning(self.image_size, self.backbone_rate)

    def _member(self, outputs: int) -> nn.Module:
        from ensemblekit_pretrained.image_networks import ImageMember

        if self._sizes.family in RESNET_FAMILIES:
            from ensemblekit_pretrained.resnets import ResNetMember

            return ResNetMember(self._sizes, self.blocks, outputs, self.dropout)
        return ImageMember(self._sizes, self.blocks, outputs, self.dropout, self.patch_share)

    def _check_data(self, data: DataInfo, architecture: Architecture) -> None:
        if min(self.image_shape(data.input_shape)[1:]) < architecture.patch:
            raise UsageError(f"{self.model} takes images of at least {architecture.patch} pixels; raise their size.")


@component
class TextEncoder(_Encoder):
    """The last blocks of a pretrained BERT, DistilBERT or RoBERTa, and a head. The others are frozen and shared.

    model: its name on Hugging Face, or its folder.
    left_out: how many of its last blocks are not used at all. They are the most bound to what it was trained for.
    blocks: how many of the rest a member owns. With 0 it owns only a head.
    rank: leave those blocks frozen, and train LoRA adapters of this rank on them.
    architecture: is read from the model's config.json.
    first_scores: the head's first answer, which follows from the training rows.
    backbone_rate: the blocks' learning rate, as a share of the head's.
    dropout: before the head.
    """

    name = "text_encoder"
    families = TEXT_FAMILIES

    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    left_out: Index = 0
    blocks: Index = 2
    backbone_rate: Positive = 0.1
    dropout: Share = 0.1

    @property
    def tuning(self) -> Tuning:
        return self._tuning(None, self.backbone_rate)

    def _read_sizes(self) -> Architecture:
        whole = super()._read_sizes()
        if self.left_out >= whole.depth:
            raise UsageError(f"learner.left_out is {self.left_out}, and {self.model} has {whole.depth} blocks.")
        return evolve(whole, depth=whole.depth - self.left_out)

    def _member(self, outputs: int) -> nn.Module:
        from ensemblekit_pretrained.text_networks import TextMember

        return TextMember(self._sizes, self.blocks, outputs, self.dropout)

    def _check_data(self, data: DataInfo, architecture: Architecture) -> None:
        if data.preprocessing is None or data.preprocessing.kind != "texts":
            raise UsageError(f"the learner {self.name} needs the data source texts, as the recipe text has it.")
        if data.input_shape[0] > architecture.positions:
            raise UsageError(
                f"{self.model} takes {architecture.positions} tokens; set data.max_tokens to that or less."
            )
