"""Values that lie so far from all others that they must be mistakes."""

import numpy as np

_TAIL = 20
_MOST_SHARE = 0.002
_SMALLEST_GAP = 5
_RARITY = 7


def wild_values(values: np.ndarray) -> np.ndarray:
    """Marks the few values that a wide gap parts from the rest, unless the tail is heavy enough to explain the gap.

    Distances from the median are compared as logarithms. In a tail whose mean excess is e (Hill's estimate), a gap of
    7 e above it comes by chance once in a thousand times.
    """
    distances = np.abs(values - np.median(values))
    ranked = np.log(np.sort(distances[distances > 0])[::-1])
    most = min(max(2, int(_MOST_SHARE * len(values))), len(ranked) - _TAIL - 1)
    for count in range(most, 0, -1):
        tail = ranked[count : count + _TAIL + 1]
        excess = (tail[:-1] - tail[-1]).mean()
        gap = ranked[count - 1] - ranked[count]
        if gap > max(np.log(_SMALLEST_GAP), _RARITY * excess):
            return np.asarray(distances > np.exp(ranked[count] + gap / 2))
    return np.zeros(len(values), bool)
