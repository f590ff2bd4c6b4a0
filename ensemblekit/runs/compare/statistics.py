"""Means with 95% intervals."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Estimate(NamedTuple):
    """One run gives no interval, and neither do runs that tie, as a few can by luck. Then `margin` is NaN."""

    mean: float
    margin: float

    @property
    def differs_from_zero(self) -> bool:
        return abs(self.mean) > self.margin


def estimate(by_fold: Sequence[Sequence[float]]) -> Estimate:
    """Student's interval over the seeds of one split, or over the means of several folds.

    Folds share training rows, so their variance gets Nadeau and Bengio's correction.
    """
    from scipy.special import stdtrit

    folds = len(by_fold)
    values = by_fold[0] if folds == 1 else [statistics.fmean(seeds) for seeds in by_fold]
    if math.isclose(min(values), max(values), rel_tol=1e-6):
        return Estimate(values[0], math.nan)
    share = 1 / len(values) + (1 / (folds - 1) if folds > 1 else 0)
    margin = stdtrit(len(values) - 1, 0.975) * math.sqrt(share * statistics.variance(values))
    return Estimate(statistics.fmean(values), float(margin))
