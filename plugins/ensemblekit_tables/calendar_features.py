"""The numbers that a model gets for a date."""

from collections.abc import Callable

import numpy as np

from ensemblekit_tables.dates import DAY


def _days_into(seconds: np.ndarray, unit: str) -> np.ndarray:
    days = np.floor(np.nan_to_num(seconds) / DAY).astype(np.int64).astype("datetime64[D]")
    return np.where(np.isnan(seconds), np.nan, (days - days.astype(f"datetime64[{unit}]")).astype(np.int64) + 1)


PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "seconds": lambda seconds: seconds,
    "hour": lambda seconds: seconds % DAY / 3600,
    "weekday": lambda seconds: (np.floor(seconds / DAY) + 3) % 7,
    "day of month": lambda seconds: _days_into(seconds, "M"),
    "day of year": lambda seconds: _days_into(seconds, "Y"),
}

# A part says nothing new until the dates have been through its cycle.
_CYCLE_DAYS = {"seconds": 0, "hour": 1, "weekday": 7, "day of month": 62, "day of year": 366}


def useful_parts(seconds: np.ndarray) -> list[str]:
    span = (np.nanmax(seconds) - np.nanmin(seconds)) / DAY
    parts = []
    for name, part in PARTS.items():
        if span >= _CYCLE_DAYS[name] and np.nanmin(values := part(seconds)) < np.nanmax(values):
            parts.append(name)
    return parts
