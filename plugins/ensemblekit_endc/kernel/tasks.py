"""What one thread does. A task is one chain on one tile of 16 samples and writes only its own results, so they do
not depend on the number of threads."""

from typing import NamedTuple

from ensemblekit_endc.kernel.convolution import convolve, convolve_back
from ensemblekit_endc.kernel.dense import connect, connect_back
from ensemblekit_endc.kernel.pooling import pool, pool_back
from ensemblekit_endc.kernel.program import CONVOLUTION, DENSE, Step
from ensemblekit_endc.kernel.vectors import (
    LANES,
    Pointer,
    Vector,
    compiled,
    flush_denormals,
    lane_sum,
    load_transposed,
    multiply_add,
    restore_float_mode,
    shift,
    splat,
    take_next,
)


class ForwardJob(NamedTuple):
    """The arguments of `run_chains`."""

    steps: Pointer[Step]
    pixel_places: Pointer[int]
    images: Pointer[float]  # (1 or chains, samples, pixels)
    parameters: Pointer[float]  # (chains, parameter_count)
    workspaces: Pointer[Vector]  # (workers, workspace_size)
    outputs: Pointer[Vector]  # (chains, tiles)
    jacobians: Pointer[Vector]  # (chains, tiles, parameter_count), if wanted
    next_task: Pointer[int]  # starts at 0
    wants_jacobians: int
    shares_images: int
    step_count: int
    chains: int
    samples: int
    tiles: int
    pixels: int
    parameter_count: int
    workspace_size: int
    spare_plane: int
    leak: float


class BackwardJob(NamedTuple):
    """The arguments of `weigh_jacobians`."""

    jacobians: Pointer[Vector]  # (chains, tiles, parameter_count)
    output_gradients: Pointer[Vector]  # (chains, tiles)
    gradients: Pointer[float]  # (chains, parameter_count)
    tiles: int
    parameter_count: int


def run_chains(first_worker: int, end_worker: int, arguments: Pointer[ForwardJob]) -> None:
    """Take tasks until none is left: each chain's outputs and, if wanted, their Jacobians."""
    job = arguments[0]
    float_mode = flush_denormals()
    space = shift(job.workspaces, first_worker * job.workspace_size)
    spare = shift(space, job.spare_plane)
    for at in range(job.workspace_size):
        space[at] = splat(0.0)
    leak, one = splat(job.leak), splat(1.0)
    output = job.steps[job.step_count - 1].target.start
    loaded = -1
    while True:
        task = take_next(job.next_task)
        if task >= job.chains * job.tiles:
            break
        tile, chain = task // job.chains, task % job.chains
        sample = tile * LANES + (0 if job.shares_images else chain * job.samples)
        if sample != loaded:
            loaded = sample
            last_sample = job.samples - 1 - tile * LANES
            _load_tile(shift(job.images, sample * job.pixels), job.pixels, last_sample, job.pixel_places, space)
        parameters = shift(job.parameters, chain * job.parameter_count)

        for index in range(job.step_count):
            step = job.steps[index]
            slope = leak if step.target.activated else one
            if step.kind == CONVOLUTION:
                convolve(step, space, parameters, slope)
            elif step.kind == DENSE:
                connect(step, space, parameters, slope)
            else:
                pool(step, space)
        job.outputs[chain * job.tiles + tile] = space[output]
        if not job.wants_jacobians:
            continue

        jacobian = shift(job.jacobians, (chain * job.tiles + tile) * job.parameter_count)
        space[output] = one
        for index in range(job.step_count - 1, -1, -1):
            step = job.steps[index]
            slope = leak if step.source.activated else one
            reaches_source = index > 0  # the images stay as they are, for the next chain
            if step.kind == CONVOLUTION:
                convolve_back(step, space, parameters, slope, jacobian, spare, reaches_source)
            elif step.kind == DENSE:
                connect_back(step, space, parameters, slope, jacobian, reaches_source)
            elif reaches_source:
                pool_back(step, space, slope, spare)
    restore_float_mode(float_mode)


def weigh_jacobians(first_chain: int, end_chain: int, arguments: Pointer[BackwardJob]) -> None:
    """These chains' gradients: the sum over samples of the Jacobian times the output's gradient."""
    job = arguments[0]
    float_mode = flush_denormals()
    for chain in range(first_chain, end_chain):
        for parameter in range(job.parameter_count):
            total = splat(0.0)
            for tile in range(chain * job.tiles, (chain + 1) * job.tiles):
                derivative = job.jacobians[tile * job.parameter_count + parameter]
                total = multiply_add(derivative, job.output_gradients[tile], total)
            job.gradients[chain * job.parameter_count + parameter] = lane_sum(total)
    restore_float_mode(float_mode)


@compiled
def _load_tile(
    images: Pointer[float], pixels: int, last_sample: int, places: Pointer[int], space: Pointer[Vector]
) -> None:
    """Put 16 images of at least 16 values each into the lanes of the first planes."""
    for block in range(0, pixels, LANES):
        start = min(block, pixels - LANES)
        vectors = load_transposed(shift(images, start), pixels, last_sample)
        for offset in range(LANES):
            space[places[start + offset]] = vectors[offset]
