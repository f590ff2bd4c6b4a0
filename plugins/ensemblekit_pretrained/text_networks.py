"""A text encoder, cut into a trunk and a member."""

import torch
from torch import Tensor, nn

from ensemblekit_pretrained.architecture import Architecture
from ensemblekit_pretrained.blocks import Packing, TextBlock
from ensemblekit_pretrained.head import make_head
from ensemblekit_pretrained.weights import StoredWeights


class TextTrunk(nn.Module):
    """From token ids (B, L), with -1 after a text's end, to tokens (B, longest, D), with zeros there.

    After all blocks it gives their mean, (B, 1, D).
    """

    def __init__(self, architecture: Architecture, depth: int) -> None:
        super().__init__()
        self._architecture = architecture
        self.words = nn.Embedding(architecture.words, architecture.width)
        self.positions = nn.Parameter(torch.zeros(architecture.positions, architecture.width))
        self.norm = nn.LayerNorm(architecture.width, architecture.epsilon)
        self.blocks = nn.ModuleList(TextBlock(architecture) for _ in range(depth))

    def forward(self, ids: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            ids = ids[:, : int((ids >= 0).sum(1).max())]
        packing = Packing(ids >= 0)
        tokens = self.norm(packing.pack(self.words(ids.clamp_min(0)) + self.positions[: ids.shape[1]]))
        for block in self.blocks:
            tokens = block(tokens, packing)
        return _mean(tokens, packing)[:, None] if len(self.blocks) == self._architecture.depth else packing.pad(tokens)

    @torch.no_grad()
    def load(self, model: str) -> None:
        weights = StoredWeights(model, self._architecture.family)
        weights.fill(self.words, "embeddings.word_embeddings")
        weights.fill(self.norm, "embeddings.LayerNorm")
        weights.fill_blocks(self.blocks, 0)
        self.positions.copy_(weights["embeddings.position_embeddings.weight"][self._architecture.first_position :])
        if self._architecture.family != "distilbert":  # Every text is a first sentence.
            self.positions.add_(weights["embeddings.token_type_embeddings.weight"][0])


class TextMember(nn.Module):
    """From the trunk's tokens to scores, by the mean of its last block's tokens."""

    def __init__(self, architecture: Architecture, depth: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self._architecture = architecture
        self.backbone = nn.ModuleList(TextBlock(architecture) for _ in range(depth))
        self.head = make_head(architecture.width, outputs, dropout)

    def forward(self, padded: Tensor) -> Tensor:
        packing = Packing(padded.abs().sum(2) > 0)
        tokens = packing.pack(padded)
        for block in self.backbone:
            tokens = block(tokens, packing)
        scores: Tensor = self.head(_mean(tokens, packing))
        return scores

    def load(self, model: str) -> None:
        first = self._architecture.depth - len(self.backbone)
        StoredWeights(model, self._architecture.family).fill_blocks(self.backbone, first)


def _mean(tokens: Tensor, packing: Packing) -> Tensor:
    return packing.pad(tokens).sum(1) / packing.mask.sum(1, keepdim=True)
