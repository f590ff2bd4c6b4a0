"""Categories as the mean target of their rows, which lets a tree split any number of them at once."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ensemblekit_tables.category_codes import CategoryCodes, CategoryInputs

_PRIOR_ROWS = 10
_FOLDS = 5
_FEW_CATEGORIES = 32


class TargetStatistics(nn.Module):
    """From inputs (B, F) to those and, for each of `categories`, its means of `targets` columns."""

    means: Tensor
    _starts: Tensor

    def __init__(self, categories: Sequence[CategoryInputs], targets: int) -> None:
        super().__init__()
        self.codes = CategoryCodes(categories)
        self._sizes = [count + 1 for _, _, count in categories]
        self.register_buffer("means", torch.zeros(sum(self._sizes), targets))
        self.register_buffer("_starts", torch.tensor([0, *self._sizes]).cumsum(0)[:-1], persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self._sizes:
            return inputs
        return torch.cat([inputs, nn.functional.embedding(self.codes(inputs) + self._starts, self.means).flatten(1)], 1)

    def fit_transform(self, inputs: Tensor, targets: Tensor, weights: Tensor, generator: torch.Generator) -> Tensor:
        """Learns from inputs (R, F), targets (R, T) and weights (R,), and gives the inputs to train on.

        Among many categories a row's own target would show in its mean, so such means come from other folds.
        """
        folds = torch.randint(_FOLDS, (len(inputs),), generator=generator)
        prior = weights @ targets / weights.sum()
        columns = [inputs]
        for codes, means in zip(self.codes(inputs).T, self.means.split(self._sizes), strict=True):
            cells = folds * len(means) + codes
            sums = torch.zeros(_FOLDS * len(means), targets.shape[1]).index_add_(0, cells, targets * weights[:, None])
            counts = torch.zeros(_FOLDS * len(means), 1).index_add_(0, cells, weights[:, None])
            sums, counts = sums.unflatten(0, (_FOLDS, -1)), counts.unflatten(0, (_FOLDS, -1))
            means.copy_(_smoothed(sums.sum(0), counts.sum(0), prior))
            if len(means) > _FEW_CATEGORIES:
                columns.append(_smoothed(sums.sum(0) - sums, counts.sum(0) - counts, prior)[folds, codes])
            else:
                columns.append(means[codes])
        return torch.cat(columns, 1)


def _smoothed(sums: Tensor, counts: Tensor, prior: Tensor) -> Tensor:
    return (sums + _PRIOR_ROWS * prior) / (counts + _PRIOR_ROWS)
