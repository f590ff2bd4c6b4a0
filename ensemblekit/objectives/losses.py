"""Loss functions. Those for members map outputs (N, B, K) and targets (N, B) to losses (N,)."""

from torch import Tensor
from torch.nn import functional


def cross_entropy(outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    rows = functional.cross_entropy(
        outputs.flatten(0, 1), targets.flatten(), reduction="none", label_smoothing=smoothing
    )
    return rows.view(targets.shape).mean(1)


def binary_cross_entropy(outputs: Tensor, signs: Tensor, smoothing: float) -> Tensor:
    seen = signs.abs()
    wanted = (1 + signs * (1 - smoothing)) / 2
    rows = functional.binary_cross_entropy_with_logits(outputs[..., 0], wanted, weight=seen, reduction="none")
    return rows.sum(1) / seen.sum(1).clamp_min(1)


def ensemble_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """Scores (B, C) against class numbers or regression values (B,)."""
    if targets.is_floating_point():
        return functional.mse_loss(scores[:, 0], targets)
    return functional.cross_entropy(scores, targets)
