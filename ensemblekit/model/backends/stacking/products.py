"""Large matrix products on a CPU, as 1x1 convolutions.

torch's default matrix library leaves AVX-512 unused on AMD processors. Its convolution library is twice as fast there.
"""

from typing import Any

import torch
from torch import Tensor


class WideLinear(torch.autograd.Function):
    """From inputs (B, in) and weights (out, in) to (B, out)."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _times_transposed(weight, inputs).T.detach()  # As a view, it could not be changed in place.

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        inputs, weight = ctx.saved_tensors
        return gradient @ weight if ctx.needs_input_grad[0] else None, _times_transposed(gradient.T, inputs.T)


def _times_transposed(left: Tensor, right: Tensor) -> Tensor:
    """(M, K) @ (N, K).T. The rows of `left` are the pixels of one channels-last image, so it is not rearranged."""
    image = left.contiguous()[None, :, None].permute(0, 3, 1, 2)
    return torch.nn.functional.conv2d(image, right.contiguous()[..., None, None])[0, :, :, 0].T
