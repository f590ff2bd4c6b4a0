"""FDL's losses. A mean over all pairs of N members is 2N / (N - 1) times their variance, which costs O(N)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

AddUp = Callable[[Sequence[Tensor]], Sequence[Tensor]]


def similarity(losses: Tensor, ceiling: float | None = None) -> Tensor:
    """The mean of (L_i - L_j)^2 over pairs, from losses (N,). No derivative by a member's loss exceeds `ceiling`."""
    value = 2 * losses.var()
    if ceiling is None:
        return value
    steepest = (losses - losses.mean()).detach().abs().max() * 4 / (len(losses) - 1)
    return value.detach() + (value - value.detach()) / (steepest / ceiling).clamp_min(1)


def feature_difference(
    layers: Sequence[Sequence[Tensor]],
    members: int,
    gain: float = 1.0,
    ceiling: float | None = None,
    add_up: AddUp = lambda tensors: tensors,
) -> Tensor:
    """The mean squared difference of members' features, over pairs and then layers.

    Each layer's gradient is multiplied by `gain`, or by ceiling / its difference if that is less. `layers` may hold
    only some of the `members`; `add_up` then adds the others' parts of a sum.
    """
    with torch.no_grad():
        means = [total.div_(members) for total in add_up([_total(own) for own in layers])]
        spreads = [
            torch.stack([_squared_distance(feature, mean) for feature in own]).sum() / mean.numel()
            for own, mean in zip(layers, means, strict=True)
        ]
        differences = add_up([torch.stack(spreads)])[0] * (2 / (members - 1))
        gains = torch.full_like(differences, gain) if ceiling is None else (ceiling / differences).clamp_max(gain)
    slopes = gains * (4 / (members - 1))
    pulls = zip(differences, slopes, means, layers, strict=True)
    return torch.stack([_Pull.apply(difference, slope, mean, *own) for difference, slope, mean, own in pulls]).mean()


class _Pull(torch.autograd.Function):
    """Gives `value`, and to each feature the gradient slope * (feature - mean) / its size.

    By hand, since features are large and autograd would pass over them about three times as often.
    """

    @staticmethod
    def forward(ctx: Any, value: Tensor, slope: Tensor, mean: Tensor, *features: Tensor) -> Tensor:
        ctx.save_for_backward(slope, mean, *features)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        slope, mean, *features = ctx.saved_tensors
        factor = gradient * slope / mean.numel()
        return None, None, None, *((feature - mean).mul_(factor) for feature in features)


def _total(features: Sequence[Tensor]) -> Tensor:
    first = features[0] + features[1] if len(features) > 1 else features[0].clone()
    return functools.reduce(Tensor.add_, features[2:], first)


def _squared_distance(feature: Tensor, mean: Tensor) -> Tensor:
    offset = feature - mean
    in_memory_order = offset.permute(sorted(range(offset.dim()), key=offset.stride, reverse=True)).reshape(-1).float()
    return torch.dot(in_memory_order, in_memory_order)
