"""Many chains of one layout in torch: each layer of all is one grouped convolution or one batched product."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ensemblekit_endc.chain import Activation, Chain


@torch.no_grad()
def flat_weights(modules: Sequence[nn.Module]) -> Tensor:
    """A copy of each one's parameters, laid end to end: (N, P)."""
    return torch.stack([torch.cat([own.flatten() for own in module.parameters()]) for module in modules])


def run_grouped(template: Chain, weights: Tensor, inputs: Tensor, slope: float) -> Tensor:
    """The outputs (N, B, K) of chains like the template, with flat `weights` (N, P), for `inputs` (1 or N, B, ...)."""
    chains = len(weights)
    parameters = iter(weights.split([own.numel() for own in template.parameters()], 1))
    # Between layers, values are (B, N * channels, ...), or (B, channels, ...) while all chains share them.
    shared = inputs.shape[0] == 1
    values = inputs[0] if shared else inputs.transpose(0, 1).flatten(1, 2)
    for layer in template.layers:
        if isinstance(layer, nn.Conv2d):
            if shared and layer.groups > 1:
                values, shared = values.repeat(1, chains, 1, 1), False
            weight = next(parameters).reshape(-1, *layer.weight.shape[1:])
            values = functional.conv2d(
                values.contiguous(memory_format=torch.channels_last),
                weight.to(memory_format=torch.channels_last),
                next(parameters).flatten(),
                padding=layer.padding,
                groups=1 if shared else chains * layer.groups,
            )
            shared = False
        elif isinstance(layer, nn.Linear):
            weight = next(parameters).unflatten(1, layer.weight.shape)
            rows = values.unflatten(1, (-1, layer.in_features)).transpose(0, 1).expand(chains, -1, -1)
            values = torch.baddbmm(next(parameters)[:, None], rows, weight.mT).transpose(0, 1).flatten(1)
            shared = False
        else:
            values = functional.leaky_relu(values, slope) if isinstance(layer, Activation) else layer(values)
    return values.reshape(-1, chains, template.outputs).transpose(0, 1)
