"""A vision transformer, cut into a trunk and a member."""

import math

import torch
from torch import Tensor, nn

from ensemblekit_pretrained.architecture import Architecture
from ensemblekit_pretrained.blocks import ImageBlock, LastImageBlock
from ensemblekit_pretrained.head import make_head
from ensemblekit_pretrained.pixels import Standardise
from ensemblekit_pretrained.weights import StoredWeights


class ImageTrunk(nn.Module):
    """From pixels (B, C, H, W) between 0 and 1 to tokens (B, 1 + patches, D); after all blocks, to the first alone."""

    def __init__(self, architecture: Architecture, depth: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        width, patch = architecture.width, architecture.patch
        self._family, self._grid = architecture.family, (shape[1] // patch, shape[2] // patch)
        self.standardise = Standardise(shape[0])
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.first = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.zeros(math.prod(self._grid), width))
        self.blocks = _blocks(architecture, depth, ends=depth == architecture.depth)

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.patches(self.standardise(pixels)).flatten(2).transpose(1, 2) + self.positions
        tokens: Tensor = self.blocks(torch.cat([self.first.expand(pixels.shape[0], -1, -1), patches], 1))
        return tokens

    @torch.no_grad()
    def load(self, model: str) -> None:
        weights = StoredWeights(model, self._family)
        self.standardise.load(model, self._family)
        weights.fill(self.patches, "embeddings.patch_embeddings.projection")
        weights.fill_blocks(self.blocks, 0)
        positions = weights["embeddings.position_embeddings"][0]
        self.first.copy_(weights["embeddings.cls_token"] + positions[0])
        planes = positions[1:].T.unflatten(1, (math.isqrt(len(positions) - 1), -1))
        self.positions.copy_(nn.functional.interpolate(planes[None], self._grid, mode="bicubic")[0].flatten(1).T)


class ImageMember(nn.Module):
    """From the trunk's tokens to scores. In each training step it sees a random `patch_share` of the patches."""

    def __init__(
        self, architecture: Architecture, depth: int, outputs: int, dropout: float, patch_share: float
    ) -> None:
        super().__init__()
        self._architecture, self._patch_share = architecture, patch_share if depth else 1
        self.backbone = _blocks(architecture, depth, ends=True)
        self.backbone.append(nn.LayerNorm(architecture.width, architecture.epsilon))
        self.head = make_head(architecture.width, outputs, dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        if self.training and self._patch_share < 1:
            patches = tokens.shape[1] - 1
            seen = 1 + torch.randperm(patches, device=tokens.device)[: math.ceil(patches * self._patch_share)]
            tokens = tokens.index_select(1, nn.functional.pad(seen, (1, 0)))
        scores: Tensor = self.head(self.backbone(tokens))
        return scores

    def load(self, model: str) -> None:
        weights, (*blocks, norm) = StoredWeights(model, self._architecture.family), self.backbone
        weights.fill_blocks(blocks, self._architecture.depth - len(blocks))
        weights.fill(norm, "layernorm")


def _blocks(architecture: Architecture, depth: int, *, ends: bool) -> nn.Sequential:
    kinds = [LastImageBlock if ends and number == depth - 1 else ImageBlock for number in range(depth)]
    return nn.Sequential(*(kind(architecture) for kind in kinds))
