"""FDL's losses. A mean over all pairs of N members is 2N / (N - 1) times their variance, which costs O(N)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def similarity(losses: Tensor, ceiling: float | None = None) -> Tensor:
    """The mean of (L_i - L_j)^2 over pairs, from losses (N,). No derivative by a member's loss exceeds `ceiling`."""
    value = 2 * losses.var()
    if ceiling is None:
        return value
    steepest = (losses - losses.mean()).detach().abs().max() * 4 / (len(losses) - 1)
    return value.detach() + (value - value.detach()) / (steepest / ceiling).clamp_min(1)


def feature_difference(layers: Sequence[Sequence[Tensor]], gain: float = 1.0, ceiling: float | None = None) -> Tensor:
    """The mean squared difference of members' features, over pairs and then layers.

    Each layer's gradient is multiplied by `gain`, or by ceiling / its difference if that is less.
    """
    return torch.stack([_LayerDifference.apply(gain, ceiling, *features) for features in layers]).mean()


class _LayerDifference(torch.autograd.Function):
    """By hand, since features are large: autograd would pass over them about three times as often."""

    @staticmethod
    def forward(ctx: Any, gain: float, ceiling: float | None, *features: Tensor) -> Tensor:
        members = len(features)
        if members == 2:
            offsets = [features[0] - features[1]]
            ctx.slope = 2 / offsets[0].numel()
        else:
            mean = features[0] + features[1]
            for feature in features[2:]:
                mean += feature
            offsets = [torch.sub(feature, mean, alpha=1 / members) for feature in features]
            ctx.slope = 4 / ((members - 1) * mean.numel())
        difference: Tensor = torch.stack([_sum_of_squares(offset) for offset in offsets]).sum() * (ctx.slope / 2)
        ctx.gain = gain if ceiling is None else (ceiling / difference).clamp_max(gain)
        ctx.offsets = offsets
        return difference

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        factor = gradient * ctx.gain * ctx.slope
        gradients = [offset.mul_(factor) for offset in ctx.offsets]
        del ctx.offsets
        return None, None, *gradients, *([-gradients[0]] if len(gradients) == 1 else [])


def _sum_of_squares(tensor: Tensor) -> Tensor:
    in_memory_order = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).reshape(-1).float()
    return torch.dot(in_memory_order, in_memory_order)
