"""Preprocessing for vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ensemblekit.contracts.rows import Rows
from ensemblekit.data.array_inputs import ArrayInputs


class Standardised(ArrayInputs):
    """Standardises numbers by their last axis."""

    kind = "array"
    gain: Tensor
    offset: Tensor

    def __init__(self, shape: Sequence[int], columns: Sequence[str] | None = None) -> None:
        super().__init__(shape, columns)
        self.register_buffer("gain", torch.ones(shape[-1]))
        self.register_buffer("offset", torch.zeros(shape[-1]))

    def forward(self, prepared: Tensor) -> Tensor:
        return (prepared.float() - self.offset) * self.gain

    def fit(self, rows: Rows) -> None:
        super().fit(rows)
        count, mean, spread = 0, torch.zeros(1), torch.zeros(1)
        for batch in self._sample(rows):
            values = batch.flatten(0, -2).double()
            variance, batch_mean = torch.var_mean(values, 0, correction=0)
            shift, share = batch_mean - mean, len(values) / (count + len(values))
            count, mean = count + len(values), mean + shift * share
            spread = spread + variance * len(values) + shift.square() * len(values) * (1 - share)
        deviation = (spread / count).sqrt()
        self.offset.copy_(mean)
        self.gain.copy_(torch.where(deviation > 1e-7 * self.offset.abs(), 1 / deviation, 1.0))
