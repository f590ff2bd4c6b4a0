"""Quantiles that no single value can dominate."""

import numpy as np


def balanced_quantiles(values: np.ndarray, levels: np.ndarray, most_share: float) -> np.ndarray:
    """Quantiles of `values` (R,) in which no value counts for more than `most_share` of the rows.

    A column that is mostly 0, or has -999 in a third of its rows, is so described by its other values.
    """
    different, counts = np.unique(values, return_counts=True)
    shares = np.cumsum(np.minimum(counts, most_share * len(values)))
    places = np.searchsorted(shares / shares[-1], levels)
    return np.asarray(different[np.minimum(places, len(different) - 1)])
