"""Compiles the tasks, once for all shapes, and runs them on torch's own threads.

A second pool of threads would compete with torch's, whose idle threads spin. `torch_parallel_for` belongs to
torch's stable C interface.
"""

import ctypes
import functools
import struct
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import torch
from numba.core import types
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from ensemblekit_endc.chain import Chain
from ensemblekit_endc.kernel.program import Program, translate
from ensemblekit_endc.kernel.tasks import BackwardJob, ForwardJob, run_chains, weigh_jacobians
from ensemblekit_endc.kernel.vectors import LANES, VECTOR, Pointer, Vector


class Kernel:
    """Runs chains of one layout. It keeps nothing between calls, so several threads may use it at once."""

    def __init__(self, chain: Chain) -> None:
        self._program = translate(chain)
        self._input_shape = chain.input_shape

    def outputs(self, images: Tensor, weights: Tensor, slope: float) -> Tensor:
        """The outputs (N, B, 1) of chains with flattened `weights` (N, P), for `images` (1 or N, B, C, H, W)."""
        # The compiled code checks no bounds.
        if images.shape[2:] != self._input_shape or images.shape[0] not in (1, weights.shape[0]):
            raise ValueError(f"the chains take (1 or N, B, *{self._input_shape}), and got {tuple(images.shape)}")
        pixels = images.to(weights).permute(0, 1, 3, 4, 2).flatten(2).contiguous()
        if pixels.shape[2] < LANES:
            pixels = functional.pad(pixels, (0, LANES - pixels.shape[2]))
        if torch.is_grad_enabled() and weights.requires_grad:
            return typing.cast(Tensor, _Differentiable.apply(self._program, pixels, weights, slope))
        return _forward(self._program, pixels, weights, slope, wants_jacobians=False)[0]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, program: Program, images: Tensor, parameters: Tensor, leak: float) -> Tensor:
        outputs, jacobians = _forward(program, images, parameters, leak, wants_jacobians=True)
        context.save_for_backward(jacobians)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, output_gradients: Tensor) -> tuple[None, None, Tensor, None]:
        (jacobians,) = context.saved_tensors
        chains, tiles, parameter_count, _ = jacobians.shape
        # This always makes a new tensor, which is aligned as vectors need.
        padded = functional.pad(output_gradients, (0, 0, 0, -output_gradients.shape[1] % LANES)).contiguous()
        gradients = jacobians.new_empty(chains, parameter_count)
        _launch(
            weigh_jacobians,
            chains,
            BackwardJob,
            jacobians=jacobians,
            output_gradients=padded,
            gradients=gradients,
            tiles=tiles,
            parameter_count=parameter_count,
        )
        return None, None, gradients, None


def _forward(
    program: Program, images: Tensor, parameters: Tensor, leak: float, *, wants_jacobians: bool
) -> tuple[Tensor, Tensor]:
    chains, parameter_count = parameters.shape
    samples = images.shape[1]
    tiles = -(-samples // LANES)
    workers = min(torch.get_num_threads(), chains * tiles)
    outputs = parameters.new_empty(chains, tiles * LANES, 1)
    jacobians = parameters.new_empty(chains, tiles, parameter_count if wants_jacobians else 0, LANES)
    _launch(
        run_chains,
        workers,
        ForwardJob,
        steps=program.steps,
        pixel_places=program.pixel_places,
        images=images,
        parameters=parameters,
        workspaces=parameters.new_empty(workers, program.workspace_size, LANES),
        outputs=outputs,
        jacobians=jacobians,
        next_task=torch.zeros(1, dtype=torch.int64, device="cpu"),
        wants_jacobians=wants_jacobians,
        shares_images=images.shape[0] == 1,
        step_count=program.steps.shape[0],
        chains=chains,
        samples=samples,
        tiles=tiles,
        pixels=program.pixel_places.shape[0],
        parameter_count=parameter_count,
        workspace_size=program.workspace_size,
        spare_plane=program.spare_plane,
        leak=float(leak),
    )
    return outputs[:, :samples], jacobians


def _launch(task: Callable[..., None], count: int, job: type, **fields: Tensor | float) -> None:
    """Share `range(count)` among torch's threads, each of which calls `task(begin, end, job(**fields))`."""
    function, layout = _compile(task, job)
    values = {name: field.data_ptr() if isinstance(field, Tensor) else field for name, field in fields.items()}
    if _parallel_for()(0, count, 1, function.address, layout.pack(*job(**values))):
        raise RuntimeError("torch could not run the chain kernel on its threads")


@functools.cache
def _compile(task: Callable[..., None], job: type) -> tuple[Any, struct.Struct]:
    signature = types.void(types.int64, types.int64, types.CPointer(_numba_type(job)))
    layout = struct.Struct("".join("d" if field is float else "q" for field in job.__annotations__.values()))
    try:
        return numba.cfunc(signature, cache=True, error_model="numpy")(task), layout
    except RuntimeError:  # neither the package's folder nor the user's cache folder can be written
        return numba.cfunc(signature, error_model="numpy")(task), layout


def _numba_type(annotation: Any) -> Any:
    if typing.get_origin(annotation) is Pointer:
        (item,) = typing.get_args(annotation)
        return types.CPointer(types.float32 if item is float else _numba_type(item))
    if annotation in (int, float, Vector):
        return {int: types.int64, float: types.float64, Vector: VECTOR}[annotation]
    return types.BaseTuple.from_types([_numba_type(field) for field in annotation.__annotations__.values()], annotation)


@functools.cache
def _parallel_for() -> Any:
    folder = Path(torch.__file__).parent / "lib"
    library = next(path for path in folder.glob("*torch_cpu.*") if path.suffix in (".so", ".dylib", ".dll"))
    function = ctypes.CDLL(str(library)).torch_parallel_for
    function.argtypes = [ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p]
    return function
