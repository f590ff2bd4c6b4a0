"""Temperature scaling, after Guo, Pleiss, Sun and Weinberger (2017)."""

import math

from torch import Tensor


def fit_temperature(scores: Tensor, targets: Tensor) -> float:
    """The T between 0.001 and 1000 for which softmax(scores / T) has the least cross-entropy; scores are (V, C).

    As in Platt scaling, each target is softened by one row's worth of doubt. Without that, rows that are all right
    would drive T to 0.
    """
    scores, targets = scores.detach().cpu().double(), targets.cpu()
    doubt = 1 / (len(targets) + 2)
    wanted = (1 - doubt) * scores.gather(1, targets[:, None]).sum() + doubt * scores.mean(1).sum()
    # The loss is convex in 1 / T, and its slope is the expected score less the wanted one.
    low, high = math.log(1e-3), math.log(1e3)
    for _ in range(20):
        middle = (low + high) / 2
        expected = ((scores / math.exp(middle)).softmax(1) * scores).sum()
        low, high = (middle, high) if expected > wanted else (low, middle)
    return math.exp((low + high) / 2)
