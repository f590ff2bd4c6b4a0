"""Pooling over 2x2 windows. Along a side of one pixel, the window holds that pixel twice."""

from ensemblekit_endc.kernel.program import MAX_POOL, Step
from ensemblekit_endc.kernel.vectors import Pointer, Vector, compiled, if_greater, shift, splat, through_activation


@compiled
def _larger(first: Vector, second: Vector) -> Vector:
    larger: Vector = if_greater(second, first, second, first)
    return larger


@compiled
def pool(step: Step, space: Pointer[Vector]) -> None:
    """Fill the step's target planes."""
    source, target = step.source, step.target
    right, down = min(source.width - 1, 1), min(source.height - 1, 1) * source.row
    for channel in range(source.channels):
        for y in range(target.height):
            pooled = shift(space, target.start + channel * target.plane + y * target.row)
            window = shift(space, source.start + channel * source.plane + y * step.stride * source.row)
            for x in range(target.width):
                a, b, c, d = window[0], window[right], window[down], window[down + right]
                if step.kind == MAX_POOL:
                    pooled[x] = _larger(_larger(a, b), _larger(c, d))
                else:
                    pooled[x] = (a + b + (c + d)) * splat(0.25)
                window = shift(window, step.stride)


@compiled
def pool_back(step: Step, space: Pointer[Vector], slope: Vector, spare: Pointer[Vector]) -> None:
    """Replace the step's source planes by their gradient. Of equal values the first gets it, as in torch."""
    source, target = step.source, step.target
    right, down = min(source.width - 1, 1), min(source.height - 1, 1) * source.row
    zero = splat(0.0)
    # Windows that cover each pixel exactly once can be overwritten in place. Others add up in the spare plane.
    in_place = step.stride == 2 and source.height % 2 == 0 and source.width % 2 == 0
    for channel in range(source.channels):
        plane = shift(space, source.start + channel * source.plane)
        if not in_place:
            for at in range(source.plane):
                spare[at] = zero
        for y in range(target.height):
            gradients = shift(space, target.start + channel * target.plane + y * target.row)
            for x in range(target.width):
                at = (y * source.row + x) * step.stride
                a, b, c, d = plane[at], plane[at + right], plane[at + down], plane[at + down + right]
                if step.kind == MAX_POOL:
                    upper = if_greater(_larger(c, d), _larger(a, b), zero, gradients[x])
                    lower = if_greater(_larger(c, d), _larger(a, b), gradients[x], zero)
                    a, b = if_greater(b, a, zero, upper), if_greater(b, a, upper, zero)
                    c, d = if_greater(d, c, zero, lower), if_greater(d, c, lower, zero)
                else:
                    share = gradients[x] * splat(0.25)
                    a, b = through_activation(share, a, slope), through_activation(share, b, slope)
                    c, d = through_activation(share, c, slope), through_activation(share, d, slope)
                if in_place:
                    plane[at], plane[at + right], plane[at + down], plane[at + down + right] = a, b, c, d
                else:
                    spare[at] = spare[at] + a
                    spare[at + right] = spare[at + right] + b
                    spare[at + down] = spare[at + down] + c
                    spare[at + down + right] = spare[at + down + right] + d
        if not in_place:
            for at in range(source.plane):
                plane[at] = spare[at]
