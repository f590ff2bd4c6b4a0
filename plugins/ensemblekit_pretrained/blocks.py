"""Transformer blocks. They are written out, so that they can skip padding and the tokens that no head reads."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from ensemblekit import WideLinear
from ensemblekit_pretrained.architecture import Architecture

# Up to this many tokens, attention costs little beside the linear layers.
_SHORT = 32


class Packing:
    """Texts of a `mask` (B, L). On a CPU their tokens are packed as (T, D), so that no layer works on padding."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        packs = mask.is_cpu and not torch.compiler.is_compiling()
        self._places = mask.flatten().nonzero()[:, 0] if packs else None

    def pack(self, padded: Tensor) -> Tensor:
        return padded if self._places is None else padded.flatten(0, 1).index_select(0, self._places)

    def pad(self, packed: Tensor) -> Tensor:
        """(B, L, D), with zeros after each text's end."""
        if self._places is None:
            return packed * self.mask[..., None]
        padded = packed.new_zeros(self.mask.numel(), packed.shape[1]).index_copy_(0, self._places, packed)
        return padded.view(*self.mask.shape, -1)

    def attend(self, attention: Callable[..., Tensor], *packed: Tensor) -> Tensor:
        """Packed, from a packed query, key and value. `attention` takes them padded, and then a mask (B, 1, 1, L)."""
        if self._places is None or self.mask.shape[1] <= _SHORT:
            return self.pack(attention(*map(self.pad, packed), self.mask[:, None, None]))
        parts = []
        for places, mask in self._of_like_length:
            padded = (own.index_select(0, places.flatten()).view(*places.shape, -1) for own in packed)
            parts.append(attention(*padded, mask[:, None, None])[mask])
        order = torch.cat([places[mask] for places, mask in self._of_like_length])
        return torch.cat(parts).index_select(0, order.argsort())

    @cached_property
    def _of_like_length(self) -> list[tuple[Tensor, Tensor]]:
        """Groups of texts, so that a long one does not lengthen all: their tokens' packed places, and their mask."""
        places = self.mask.flatten().cumsum(0).sub(1).clamp_min(0).view(self.mask.shape)
        lengths = (self.mask * torch.arange(1, self.mask.shape[1] + 1)).amax(1)
        doublings = lengths.clamp_min(_SHORT).log2().ceil()
        groups = [(rows, int(lengths[rows].max())) for rows in (doublings == own for own in doublings.unique())]
        return [(places[rows, :length], self.mask[rows, :length]) for rows, length in groups]


class _Block(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, self.heads = architecture.width, architecture.heads
        self.query, self.key, self.value, self.mix = (WideLinear(width, width) for _ in range(4))
        self.up, self.down = WideLinear(width, architecture.hidden), WideLinear(architecture.hidden, width)
        self.norm1, self.norm2 = (nn.LayerNorm(width, architecture.epsilon) for _ in range(2))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        """All are (B, L, D)."""
        by_head = [part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (query, key, value)]
        return (
            functional.scaled_dot_product_attention(by_head[0], by_head[1], by_head[2], mask).transpose(1, 2).flatten(2)
        )

    def _perceptron(self, tokens: Tensor) -> Tensor:
        outputs: Tensor = self.down(functional.gelu(self.up(tokens)))
        return outputs


class TextBlock(_Block):
    """BERT's, with a norm after each sum."""

    def forward(self, tokens: Tensor, packing: Packing) -> Tensor:
        attended = packing.attend(self._attend, self.query(tokens), self.key(tokens), self.value(tokens))
        tokens = self.norm1(tokens + self.mix(attended))
        outputs: Tensor = self.norm2(tokens + self._perceptron(tokens))
        return outputs


class ImageBlock(_Block):
    """ViT's, with a norm before each branch. DINOv2 also scales each branch."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.scale1, self.scale2 = (
            nn.Parameter(torch.ones(architecture.width), requires_grad=architecture.family == "dinov2")
            for _ in range(2)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm1(tokens)
        return self._finish(tokens, self._attend(self.query(normed), self.key(normed), self.value(normed)))

    def _finish(self, tokens: Tensor, attended: Tensor) -> Tensor:
        tokens = torch.addcmul(tokens, self.mix(attended), self.scale1)
        return torch.addcmul(tokens, self._perceptron(self.norm2(tokens)), self.scale2)


class LastImageBlock(ImageBlock):
    """Gives only the class token, (B, D).

    That takes one query for each head. So the keys' weights are applied to the query, and the values' to the pooled
    tokens, and neither to every token. The keys' bias adds the same to every score, and drops out.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.key.bias.requires_grad_(False)

    def forward(self, tokens: Tensor) -> Tensor:
        first, norm, heads = tokens[:, 0], self.norm1, (self.heads, -1)
        plain = functional.layer_norm(tokens, norm.normalized_shape, eps=norm.eps)
        query = self.query(norm(first)).unflatten(1, heads)
        wanted = torch.einsum("bhe,hed->bhd", query, self.key.weight.unflatten(0, heads)) * norm.weight
        attention = (wanted @ plain.transpose(1, 2) * query.shape[2] ** -0.5).softmax(2)
        pooled = attention @ plain * norm.weight + norm.bias
        attended = torch.einsum("bhd,hed->bhe", pooled, self.value.weight.unflatten(0, heads)).flatten(1)
        return self._finish(first, attended + self.value.bias)
