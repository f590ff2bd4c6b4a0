"""Ways to run many chains of one layout at once."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ensemblekit import MemberGroup, Needs, ParameterBlock
from ensemblekit_endc.chain import Activation, Chain
from ensemblekit_endc.grouped import flat_weights, run_grouped

_WIDEST_FOR_KERNEL = 16


def choose_group(chains: Sequence[Chain], needs: Needs) -> MemberGroup | None:
    """The kernel where it serves, else grouped convolutions, else None for the plain loop."""
    first = chains[0]
    alike = all((chain.input_shape, chain.layout) == (first.input_shape, first.layout) for chain in chains)
    # Grouped convolutions run in channels-last, which MPS's backward pass of average pooling mishandles.
    mishandled = needs.device.type == "mps" and any(layer.kind == "mean_pool" for layer in first.layout)
    if not alike or needs.taps or needs.named_blocks or mishandled:
        return None
    widths = [layer.out_channels for layer in first.layers if isinstance(layer, nn.Conv2d)]
    narrow = bool(widths) and max(widths) <= _WIDEST_FOR_KERNEL
    return KernelGroup(chains) if narrow and kernel_serves(first, needs) else StackedGroup(chains)


def kernel_serves(model: nn.Module, needs: Needs) -> bool:
    on_cpu = needs.device.type == "cpu" and next(model.parameters()).dtype == torch.float32
    return on_cpu and not (needs.input_gradients or needs.taps)


class GroupedChain(Chain):
    """A chain that offers the engine these groups."""

    make_group = staticmethod(choose_group)


class _FlatGroup(MemberGroup):
    """Keeps all weights in one (N, P) tensor, so that the optimizer's step is one small call."""

    def __init__(self, chains: Sequence[Chain]) -> None:
        super().__init__(chains)
        self._first = chains[0]
        self._weights = flat_weights(chains).requires_grad_()

    def blocks(self) -> list[ParameterBlock]:
        return [ParameterBlock("weights", self._weights, range(len(self.members)))]

    @torch.no_grad()
    def load(self) -> None:
        self._weights.copy_(flat_weights(self.members))

    @torch.no_grad()
    def store(self) -> None:
        for chain, row in zip(self.members, self._weights, strict=True):
            parameters = list(chain.parameters())
            for parameter, values in zip(parameters, row.split([p.numel() for p in parameters]), strict=True):
                parameter.copy_(values.view(parameter.shape))


class KernelGroup(_FlatGroup):
    """Narrow convolutional chains, on a CPU."""

    description = "chains together with fast convolutions"

    def __init__(self, chains: Sequence[Chain]) -> None:
        from ensemblekit import NarrowKernel  # numba takes half a second to import.

        super().__init__(chains)
        layers = [nn.ReLU() if isinstance(layer, Activation) else layer for layer in self._first.layers]
        self._kernel = NarrowKernel(layers, self._first.input_shape)

    def forward(self, inputs: Tensor) -> Tensor:
        return self._kernel.outputs(inputs, self._weights, self._first.slope)


class StackedGroup(_FlatGroup):
    """Any chains on any device."""

    description = "chains together"

    def forward(self, inputs: Tensor) -> Tensor:
        return run_grouped(self._first, self._weights, inputs, self._first.slope)
