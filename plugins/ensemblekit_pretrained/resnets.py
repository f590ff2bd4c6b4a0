"""A ResNet, cut into a trunk and a member. Its layers are torchvision's, which timm's are named as too."""

import torch
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, Bottleneck, conv1x1

from ensemblekit_pretrained.architecture import Architecture
from ensemblekit_pretrained.head import make_head
from ensemblekit_pretrained.pixels import Standardise
from ensemblekit_pretrained.weights import StoredWeights

# For Hugging Face's files.
_STEM = {"conv1": "embedder.embedder.convolution", "bn1": "embedder.embedder.normalization"}
_BLOCK = {"downsample.0": "shortcut.convolution", "downsample.1": "shortcut.normalization"}
_BLOCK |= {f"conv{number + 1}": f"layer.{number}.convolution" for number in range(3)}
_BLOCK |= {f"bn{number + 1}": f"layer.{number}.normalization" for number in range(3)}


class ResNetTrunk(nn.Module):
    """From pixels (B, C, H, W) between 0 and 1 to planes; after all blocks, to their means (B, D, 1, 1)."""

    def __init__(self, architecture: Architecture, depth: int, channels: int) -> None:
        super().__init__()
        self._architecture = architecture
        self.standardise = Standardise(channels)
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.blocks = nn.Sequential(*(_block(architecture, *place) for place in _places(architecture)[:depth]))

    def forward(self, pixels: Tensor) -> Tensor:
        planes = self.bn1(self.conv1(self.standardise(pixels))).relu()
        planes = self.blocks(nn.functional.max_pool2d(planes, 3, 2, 1))
        whole = len(self.blocks) == self._architecture.depth
        return torch.mean(planes, (2, 3), keepdim=True) if whole else planes

    def load(self, model: str) -> None:
        family = self._architecture.family
        weights = StoredWeights(model, family)
        self.standardise.load(model, family)
        for own, name in _STEM.items():
            weights.fill(self.get_submodule(own), own if family == "timm" else name)
        _fill_blocks(weights, self._architecture, self.blocks, 0)


class ResNetMember(nn.Module):
    """From the trunk's planes to scores."""

    def __init__(self, architecture: Architecture, depth: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self._architecture, self._first = architecture, architecture.depth - depth
        self.backbone = nn.Sequential(*(_block(architecture, *place) for place in _places(architecture)[self._first :]))
        self.head = make_head(architecture.width, outputs, dropout)

    def forward(self, planes: Tensor) -> Tensor:
        scores: Tensor = self.head(self.backbone(planes).mean((2, 3)))
        return scores

    def load(self, model: str) -> None:
        _fill_blocks(StoredWeights(model, self._architecture.family), self._architecture, self.backbone, self._first)


def _places(architecture: Architecture) -> list[tuple[int, int]]:
    """Each block's stage, and its number there."""
    return [(stage, number) for stage, blocks in enumerate(architecture.stages) for number in range(blocks)]


def _block(architecture: Architecture, stage: int, number: int) -> nn.Module:
    inner = 64 * 2**stage
    kind = BasicBlock if architecture.width == 64 * 2 ** (len(architecture.stages) - 1) else Bottleneck
    outputs, stride = inner * kind.expansion, 2 if stage and not number else 1
    inputs = outputs if number else outputs // 2 if stage else 64
    shortcut = nn.Sequential(conv1x1(inputs, outputs, stride), nn.BatchNorm2d(outputs)) if inputs != outputs else None
    block: nn.Module = kind(inputs, inner, stride, shortcut)
    return block


def _fill_blocks(weights: StoredWeights, architecture: Architecture, blocks: nn.Sequential, first: int) -> None:
    for block, (stage, number) in zip(blocks, _places(architecture)[first:], strict=False):
        if architecture.family == "timm":
            weights.fill(block, f"layer{stage + 1}.{number}")
            continue
        for own, layer in block.named_modules():
            if own in _BLOCK:
                weights.fill(layer, f"encoder.stages.{stage}.layers.{number}.{_BLOCK[own]}")
