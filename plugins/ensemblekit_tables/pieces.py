"""Piecewise-linear encoding of numbers (Gorishniy et al., 2022): a ramp from each quantile to the next."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ensemblekit_tables.quantiles import balanced_quantiles

_MOST_RAMPS = 2048


class Ramps(NamedTuple):
    """Feature n is (inputs[source[n]] - centre[n]) * slope[n], held between low[n] and high[n]."""

    source: np.ndarray
    centre: np.ndarray
    slope: np.ndarray
    low: np.ndarray
    high: np.ndarray


def find_ramps(inputs: np.ndarray, bins: int, height: float) -> Ramps:
    """Ramps for the columns of `inputs` (R, F) that have more than two values, each with mean 0 over these rows.

    A ramp that few rows reach is made higher, so that it is learnt about as fast as the others.
    """
    columns = [place for place, own in enumerate(inputs.T) if ((own > own.min()) & (own < own.max())).any()]
    bins = min(bins, _MOST_RAMPS // max(1, len(columns)))
    parts = [Ramps(*np.zeros((5, 0)))]
    for place in columns if bins > 1 else ():
        values = inputs[:, place].astype(np.float64)
        edges = np.unique(balanced_quantiles(values, np.linspace(0, 1, bins + 1), 1 / bins))
        if len(edges) <= 2:
            continue
        starts, widths = edges[:-1], np.diff(edges)
        ramps = np.clip((values - starts[:, None]) / widths[:, None], 0, 1)
        mean = ramps.mean(1)
        gain = height / np.sqrt(np.maximum(2 * ramps.std(1), 0.05))
        source = np.full(len(starts), place)
        parts.append(Ramps(source, starts + mean * widths, gain / widths, -mean * gain, (1 - mean) * gain))
    return Ramps(*(np.concatenate(own) for own in zip(*parts, strict=True)))


class PiecewiseLinear(nn.Module):
    """From inputs (..., B, F) to those and their ramps, (..., B, F + ramps). It has no weights to train."""

    source: Tensor
    centre: Tensor
    slope: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, inputs: int, ramps: int) -> None:
        super().__init__()
        self.inputs, self.features = inputs, inputs + ramps
        largest = torch.finfo(torch.float32).max
        # The inputs themselves pass as ramps with no ends.
        self.register_buffer("source", torch.arange(self.features) % inputs)
        for name, value in (("centre", 0.0), ("slope", 1.0), ("low", -largest), ("high", largest)):
            self.register_buffer(name, torch.full((self.features, 1), value))

    def set_ramps(self, ramps: Ramps) -> None:
        for name, values in ramps._asdict().items():
            self.get_buffer(name).view(-1)[self.inputs :] = torch.from_numpy(values)

    def forward(self, inputs: Tensor) -> Tensor:
        # With the rows last, picking a column copies one stretch of memory.
        picked = inputs.transpose(-1, -2).contiguous().index_select(-2, self.source)
        return picked.sub_(self.centre).mul_(self.slope).clamp_min_(self.low).clamp_max_(self.high).transpose(-1, -2)
