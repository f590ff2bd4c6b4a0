"""Each row's category, read back from the inputs that `Columns` gives."""

import torch
from torch import Tensor

# A column of categories among the inputs: its first input, its number of inputs, and its number of categories.
CategoryInputs = tuple[int, ...]


def category_codes(inputs: Tensor, category: CategoryInputs) -> Tensor:
    """From inputs (..., F) to codes (...): 0 for an unknown category, and from 1 for the others, commonest first."""
    first, width, count = category
    if width == count:
        numbers = torch.arange(1, count + 1, dtype=inputs.dtype, device=inputs.device)
        codes = (inputs[..., first : first + width] * numbers).sum(-1)
    else:
        codes = inputs[..., first] * count
    return codes.round().long().clamp(0, count)
