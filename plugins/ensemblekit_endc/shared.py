"""Chains that share their first layer, as one model, and its group for a CPU."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ensemblekit import MemberGroup, Needs, ParameterBlock
from ensemblekit_endc.chain import Activation, Chain, Leaky
from ensemblekit_endc.grouped import flat_weights, run_grouped
from ensemblekit_endc.groups import kernel_serves
from ensemblekit_endc.layout import Layer


class SharedChains(Leaky):
    """From images (B, C, H, W) to (N, B, K): a 3x3 convolution, its ReLU and a pool, and then N chains.

    The weights lie end to end, so that an optimizer can treat a chain as a whole: `first` (P0,) and `chains` (N, P).
    """

    def __init__(
        self, input_shape: tuple[int, int, int], channels: int, layout: Sequence[Layer], members: int, outputs: int
    ) -> None:
        super().__init__()
        self.input_shape, self.channels = input_shape, channels
        first = nn.Conv2d(input_shape[0], channels, 3, padding=1)
        nn.init.kaiming_normal_(first.weight, nonlinearity="linear")
        pooled = (channels, input_shape[1] // 2, input_shape[2] // 2)
        chains = [_new_chain(pooled, layout, outputs) for _ in range(members)]
        self.first, self.chains = nn.Parameter(flat_weights([first])[0]), nn.Parameter(flat_weights(chains))
        # In a tuple they are no submodules: only their shapes are read.
        self.templates = first, chains[0]

    def forward(self, inputs: Tensor) -> Tensor:
        (first, chain), slope = self.templates, self.slope
        weight = self.first[: -self.channels].view(first.weight.shape).to(memory_format=torch.channels_last)
        planes = functional.conv2d(inputs, weight, self.first[-self.channels :], padding=1)
        planes = functional.max_pool2d(functional.leaky_relu(planes, slope), 2)
        return run_grouped(chain, self.chains, planes[None], slope)

    @staticmethod
    def make_group(models: Sequence[SharedChains], needs: Needs) -> MemberGroup | None:
        return SharedKernelGroup(models) if len(models) == 1 and kernel_serves(models[0], needs) else None


def _new_chain(input_shape: tuple[int, ...], layout: Sequence[Layer], outputs: int) -> Chain:
    """Near the identity, every chain would read the same shared channel. Biases above 0 keep its ReLUs open."""
    chain = Chain(input_shape, layout, outputs)
    nn.init.kaiming_normal_(next(chain.parameters()), nonlinearity="linear")
    for layer in chain.layers:
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.constant_(layer.bias, 0.1)
    return chain


class SharedKernelGroup(MemberGroup):
    """The kernel runs the model as one network, whose layers have a group of channels for each chain."""

    description = "chains together with fast convolutions"

    def __init__(self, models: Sequence[SharedChains]) -> None:
        from ensemblekit import NarrowKernel  # numba takes half a second to import.

        super().__init__(models)
        self._model = model = models[0]
        first, self._chain = model.templates
        with torch.device("meta"):
            layers = [first, nn.ReLU(), nn.MaxPool2d(2), *_side_by_side(self._chain, len(model.chains))]
        self._kernel = NarrowKernel(layers, model.input_shape)

    def blocks(self) -> list[ParameterBlock]:
        return [ParameterBlock(name, weights, range(1)) for name, weights in self._model.named_parameters()]

    def forward(self, inputs: Tensor) -> Tensor:
        model, shapes = self._model, [own.shape for own in self._chain.parameters()]
        parts: list[Tensor] = [model.first]
        for shape, weights in zip(shapes, model.chains.split([shape.numel() for shape in shapes], 1), strict=True):
            # The kernel's linear layers have no groups, so each chain's matrix is a block among zeros.
            parts.append((torch.block_diag(*weights.unflatten(1, shape)) if len(shape) == 2 else weights).flatten())
        outputs = self._kernel.outputs(inputs, torch.cat(parts)[None], model.slope)
        return torch.unflatten(outputs[0], 1, (len(model.chains), -1)).transpose(0, 1)


def _side_by_side(chain: Chain, count: int) -> list[nn.Module]:
    """The layers of so many such chains as those of one network. The first is a convolution of the shared planes."""
    layers: list[nn.Module] = []
    for layer in chain.layers:
        if isinstance(layer, nn.Conv2d):
            copies = count if layers else 1
            sizes = copies * layer.in_channels, count * layer.out_channels, layer.kernel_size[0]
            layers.append(nn.Conv2d(*sizes, padding=sizes[2] // 2, groups=copies * layer.groups))
        elif isinstance(layer, nn.Linear):
            layers.append(nn.Linear(count * layer.in_features, count * layer.out_features))
        else:
            layers.append(nn.ReLU() if isinstance(layer, Activation) else layer)
    return layers
