"""A multilayer perceptron for tables, and the group that runs several as one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ensemblekit import MemberGroup, Needs, ParameterBlock
from ensemblekit_tables.category_codes import CategoryCodes, CategoryInputs
from ensemblekit_tables.pieces import PiecewiseLinear

# The features' scales are stored divided by this, so that Adam moves them so many times as fast as the other weights.
_SCALE_SPEED = 3.0
_INITIAL_GAIN = 2.0
_EMBEDDING_SIZE = 8
_MOST_EMBEDDED = 10_000
_MASKS = 2**20


class TableNetwork(nn.Module):
    """Ramps, a learned scale for each feature, and fully connected layers with ReLU. From (B, F) to (B, outputs).

    embedded: the columns with too many categories for one-hot inputs. Each category gets a learned vector.
    sparsity: the weight of an L1 penalty on the scales, which switches features off. It is added to their gradient.
    """

    def __init__(
        self,
        features: PiecewiseLinear,
        embedded: Sequence[CategoryInputs],
        widths: Sequence[int],
        dropout: float,
        sparsity: float,
    ) -> None:
        super().__init__()
        self.features, self.embedded, self.widths = features, tuple(embedded), tuple(widths)
        self.codes = CategoryCodes(embedded)
        self.dropout, self.sparsity = dropout, sparsity
        self.scale = nn.Parameter(torch.zeros(features.features, 1))
        sizes = [features.features, *widths]
        self.weights = nn.ParameterList(_uniform(a, b, _INITIAL_GAIN / a**0.5) for a, b in pairwise(sizes[:-1]))
        self.weights.append(_uniform(sizes[-2], sizes[-1], sizes[-2] ** -0.5))
        self.biases = nn.ParameterList(_uniform(1, b, a**-0.5) for a, b in pairwise(sizes))
        self.embeddings = nn.ParameterList(
            torch.zeros(min(count, _MOST_EMBEDDED) + 1, _EMBEDDING_SIZE) for _, _, count in embedded
        )
        self.projections = nn.ParameterList(_uniform(_EMBEDDING_SIZE, widths[0], 0.3) for _ in embedded)

    def forward(self, inputs: Tensor) -> Tensor:
        weights = {name: parameter[None] for name, parameter in self.named_parameters()}
        return self.run(weights, inputs.flatten(1)[None], [None])[0]

    def run(self, weights: Mapping[str, Tensor], inputs: Tensor, streams: Sequence[torch.Generator | None]) -> Tensor:
        """M networks like this one. Each of `weights` has a first axis of M, and each network a stream for dropout.

        From inputs (1 or M, B, F) to outputs (M, B, outputs).
        """
        scale = 1 + _SCALE_SPEED * weights["scale"]
        if self.training and self.sparsity:
            scale = _Sparse.apply(scale, self.sparsity)
        features = self.features(inputs).expand(len(scale), -1, -1)
        hidden = torch.baddbmm(weights["biases.0"], features, scale * weights["weights.0"])
        for place, own in enumerate(self.codes(inputs).unbind(-1) if self.embedded else ()):
            table = weights[f"embeddings.{place}"]
            codes = own.clamp(max=table.shape[1] - 1)
            vectors = table.gather(1, codes[..., None].expand(len(table), -1, _EMBEDDING_SIZE))
            hidden = hidden + vectors @ weights[f"projections.{place}"]
        for layer in range(1, len(self.widths)):
            hidden = hidden.relu()
            if self.training and self.dropout:
                hidden = hidden * _dropout_masks(hidden, self.dropout, streams)
            hidden = torch.baddbmm(weights[f"biases.{layer}"], hidden, weights[f"weights.{layer}"])
        return hidden

    def is_like(self, other: TableNetwork) -> bool:
        options = ("embedded", "widths", "dropout", "sparsity")
        if any(getattr(self, name) != getattr(other, name) for name in options):
            return False
        return all(map(torch.equal, self.features.buffers(), other.features.buffers()))

    @staticmethod
    def make_group(members: Sequence[TableNetwork], needs: Needs) -> MemberGroup | None:
        if needs.taps or needs.values or not all(map(members[0].is_like, members[1:])):
            return None
        return StackedNetworks(members)


class StackedNetworks(MemberGroup):
    """Each layer of all networks is one batched product."""

    description = "members together"

    def __init__(self, networks: Sequence[TableNetwork]) -> None:
        super().__init__(networks)
        self._first = networks[0]
        self._weights = {name: self._stack(name).requires_grad_() for name, _ in self._first.named_parameters()}
        self._streams = [torch.Generator() for _ in networks]

    def forward(self, inputs: Tensor) -> Tensor:
        for stream, seed in zip(self._streams, self.next_seeds(), strict=False):
            stream.manual_seed(seed)
        return self._first.run(self._weights, inputs.flatten(2), self._streams)

    def blocks(self) -> list[ParameterBlock]:
        return [ParameterBlock(name, tensor, range(len(self.members))) for name, tensor in self._weights.items()]

    @torch.no_grad()
    def load(self) -> None:
        for name, tensor in self._weights.items():
            tensor.copy_(self._stack(name))

    @torch.no_grad()
    def store(self) -> None:
        for name, tensor in self._weights.items():
            for network, own in zip(self.members, tensor, strict=True):
                network.get_parameter(name).copy_(own)

    @torch.no_grad()
    def _stack(self, name: str) -> Tensor:
        return torch.stack([network.get_parameter(name) for network in self.members])


class _Sparse(torch.autograd.Function):
    """Passes its input on, and adds the gradient of `weight` times its L1 norm."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: float) -> Tensor:
        context.penalty = weight * values.sign()
        return values.view_as(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient + context.penalty, None


def _uniform(rows: int, columns: int, bound: float) -> Tensor:
    return torch.empty(rows, columns).uniform_(-bound, bound)


def _dropout_masks(hidden: Tensor, share: float, streams: Sequence[torch.Generator | None]) -> Tensor:
    """On a CPU, drawing masks takes longer than the layers, so each is a random stretch of one long mask."""
    if hidden.device.type != "cpu":
        return nn.functional.dropout(torch.ones_like(hidden), share)
    size = hidden[0].numel()
    long_mask = _long_mask(share, max(_MASKS, 2 ** (size.bit_length() + 1)), hidden.dtype)
    starts = [int(torch.randint(len(long_mask) - size, (), generator=stream)) for stream in streams]
    return torch.stack([long_mask[start : start + size] for start in starts]).view(hidden.shape)


@cache
def _long_mask(share: float, length: int, dtype: torch.dtype) -> Tensor:
    kept = torch.rand(length, generator=torch.Generator().manual_seed(0), dtype=torch.float32) >= share
    return kept.to(dtype) / (1 - share)
