"""Warnings about a column that, as a whole, is unlike training's. They change no answer."""

import warnings

import numpy as np

from ensemblekit_tables.schema import Schema

_FAR_OFF = 100
_FIRST_LOOK = 1000


class ColumnWarning(UserWarning):
    """A column at prediction is empty, has only unknown categories, or is on another scale than in training."""


def warn_of_drift(schema: Schema, prepared: np.ndarray, centre: np.ndarray, gain: np.ndarray, source: str) -> None:
    # A fault of all rows is one of the first rows too, and those are quicker to search.
    if _faults(schema, prepared[:_FIRST_LOOK], centre, gain):
        for name, fault in _faults(schema, prepared, centre, gain).items():
            warnings.warn(f"{source}: the column {name!r} {fault}.", ColumnWarning, stacklevel=2)


def _faults(schema: Schema, prepared: np.ndarray, centre: np.ndarray, gain: np.ndarray) -> dict[str, str]:
    faults = {}
    for place, quantity in enumerate(schema.quantities):
        values = prepared[:, place].astype(np.float64)
        if (quantity.part == "words" and np.allclose(values * quantity.unit, -quantity.origin)) or (
            quantity.part in ("value", "seconds") and np.isnan(values).all()
        ):
            faults[quantity.column] = "is empty in every row"
        elif quantity.part == "value" and np.nanmin(np.abs(values - centre[place])) * gain[place] > _FAR_OFF:
            faults[quantity.column] = "is on another scale than in training, so its values count as extreme"
    for place, name in enumerate(schema.categories, len(schema.quantities)):
        if (prepared[:, place] < 0).all():
            faults[name] = "has none of the categories of training"
    return faults
