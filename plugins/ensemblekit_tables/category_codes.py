"""Each row's categories, read back from the inputs that `Columns` gives."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

# A column of categories among the inputs: its first input, its number of inputs, and its number of categories.
CategoryInputs = tuple[int, ...]


class CategoryCodes(nn.Module):
    """From inputs (..., F) to a code for each of `categories`: 0 if it is unknown, and from 1 for the commonest."""

    places: Tensor
    worth: Tensor
    ends: Tensor
    counts: Tensor

    def __init__(self, categories: Sequence[CategoryInputs]) -> None:
        super().__init__()
        places: list[int] = []
        worth: list[int] = []
        for first, width, count in categories:
            places += range(first, first + width)
            worth += range(1, count + 1) if width == count else [count]
        ends = [end - 1 for end in accumulate(width for _, width, _ in categories)]
        counts = [count for _, _, count in categories]
        for name, values in {"places": places, "worth": worth, "ends": ends, "counts": counts}.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.long), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        # A code is the sum over its column's inputs. One running sum gives those of all columns.
        terms = (inputs.index_select(-1, self.places) * self.worth).round().long()
        totals = terms.cumsum(-1).index_select(-1, self.ends)
        codes = totals - nn.functional.pad(totals, (1, 0))[..., :-1]
        return torch.minimum(codes.clamp_min(0), self.counts)
