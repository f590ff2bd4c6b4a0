"""Means over pairs of members, each in O(N)."""

from collections.abc import Sequence

import torch
from torch import Tensor


def mean_alignment(features: Sequence[Tensor]) -> Tensor:
    """Linear CKA, over all pairs of N members' features (B, channels, ...)."""
    pooled = torch.stack([f.mean(list(range(2, f.dim()))) if f.dim() > 2 else f for f in features]).float()
    centred = pooled - pooled.mean(1, keepdim=True)
    grams = torch.nn.functional.normalize((centred @ centred.mT).flatten(1), dim=1)
    members = len(features)
    return (grams.sum(0).square().sum() - grams.square().sum()) / (members * (members - 1))


def divergence_from_others(logits: Tensor) -> Tensor:
    """For each member i, the mean over j != i of KL(p_j || p_i), with p_j held fixed: from (N, B, C) to (N, B)."""
    logs = logits.log_softmax(-1)
    teachers = logs.detach().exp()

    def mean_of_others(values: Tensor) -> Tensor:
        return (values.sum(0) - values) / (len(values) - 1)

    return (mean_of_others(teachers * logs.detach()) - mean_of_others(teachers) * logs).sum(2)
