"""The narrow kernel, as torch sees it."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from ensemblekit.model.backends.kernels.launch import launch
from ensemblekit.model.backends.kernels.narrow.program import Program, translate
from ensemblekit.model.backends.kernels.narrow.tasks import (
    BACKWARD,
    COUNTERS_APART,
    FORWARD,
    JACOBIAN,
    PREDICT,
    narrow_networks,
    weigh_jacobians,
)
from ensemblekit.model.backends.kernels.vectors import LANES


class NarrowKernel:
    """Runs many networks of the same `layers` on a CPU, in float32. It sends no gradient to the images.

    The layers are `Conv2d` (1x1, 3x3 or 5x5, stride 1, padded by at most half of that), `MaxPool2d` and `AvgPool2d`
    (2x2), `Flatten`, `Linear` with a bias, and at most one `ReLU` after each of these. It keeps nothing between calls,
    so several threads may use it at once.
    """

    def __init__(self, layers: Sequence[nn.Module], input_shape: tuple[int, ...]) -> None:
        self._program = functools.cache(functools.partial(translate, layers, input_shape))
        self._input_shape = tuple(input_shape)
        self._parameters = sum(parameter.numel() for layer in layers for parameter in layer.parameters())

    def outputs(self, images: Tensor, weights: Tensor, leak: float = 0.0) -> Tensor:
        """The flattened outputs (N, B, K), for `images` (1 or N, B, C, H, W) and flattened `weights` (N, P).

        leak: the ReLUs' slope below zero, from 0 to 1.
        """
        if images.shape[2:] != self._input_shape or images.shape[0] not in (1, weights.shape[0]):
            raise ValueError(f"the networks take (1 or N, B, *{self._input_shape}), and got {tuple(images.shape)}")
        if weights.shape[1:] != (self._parameters,) or weights.dtype != torch.float32 or not weights.is_cpu:
            raise ValueError(f"each network has {self._parameters} weights, in float32 on the CPU")
        pixels, weights = images.to(weights).permute(0, 1, 3, 4, 2).flatten(2).contiguous(), weights.contiguous()
        if pixels.shape[2] < LANES:
            pixels = functional.pad(pixels, (0, LANES - pixels.shape[2]))
        if torch.is_grad_enabled() and weights.requires_grad:
            return cast(Tensor, _Differentiable.apply(self._program(training=True), pixels, weights, leak))
        return _forward(self._program(training=False), pixels, weights, leak, PREDICT, None)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: Program, images: Tensor, weights: Tensor, leak: float) -> Tensor:
        ctx.program, ctx.leak = program, leak
        members, tiles = weights.shape[0], -(-images.shape[1] // LANES)
        one_output = program.output_places.shape[0] == 1
        kept = weights.new_empty(tiles, members, weights.shape[1] if one_output else len(program.kept_places), LANES)
        ctx.save_for_backward(images, weights, kept)
        return _forward(program, images, weights, leak, JACOBIAN if one_output else FORWARD, kept)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor, None]:
        images, weights, kept = ctx.saved_tensors
        (members, samples, outputs), tiles = gradient.shape, kept.shape[0]
        # This always makes a new tensor, which is aligned as vectors need.
        padded = functional.pad(gradient.mT, (0, -samples % LANES)).contiguous()
        gradients = weights.new_empty(tiles, *weights.shape)
        if outputs == 1:
            launch(weigh_jacobians, tiles * members, kept, padded, gradients, tiles, *weights.shape)
        else:
            _launch(ctx.program, images, weights, ctx.leak, BACKWARD, padded, kept, gradients)
        return None, None, gradients.sum(0), None


def _forward(program: Program, images: Tensor, weights: Tensor, leak: float, mode: int, kept: Tensor | None) -> Tensor:
    members, samples, count = weights.shape[0], images.shape[1], program.output_places.shape[0]
    lanes = samples + -samples % LANES
    room = weights.new_empty(members, count, lanes)
    _launch(program, images, weights, leak, mode, room, kept, None)
    # As a view, the result could not be changed in place.
    return room.as_strided((members, samples, count), (count * lanes, 1, lanes)).detach()


def _launch(program: Program, images: Tensor, weights: Tensor, leak: float, mode: int, *results: Tensor | None) -> None:
    members, samples = weights.shape[0], images.shape[1]
    workers = min(torch.get_num_threads(), members * -(-samples // LANES))
    tables = (field for table in program[:5] for field in (table, table.shape[0]))
    launch(
        narrow_networks,
        workers,
        *tables,
        *program[5:],
        images,
        images.shape[0] == 1,
        samples,
        weights,
        *weights.shape,
        leak,
        mode,
        weights.new_empty(workers, program.workspace_size, LANES),
        *results,
        torch.zeros(workers, COUNTERS_APART, dtype=torch.int64, device="cpu"),
        workers,
    )
