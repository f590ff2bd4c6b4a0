"""Fully connected layers, from all pixels of their source to planes of one pixel."""

from ensemblekit_endc.kernel.program import Step
from ensemblekit_endc.kernel.vectors import (
    Pointer,
    Vector,
    activate,
    compiled,
    multiply_add,
    splat,
    through_activation,
)


@compiled
def connect(step: Step, space: Pointer[Vector], parameters: Pointer[float], slope: Vector) -> None:
    """Fill the step's target planes."""
    source, target = step.source, step.target
    position = step.weight
    for output in range(target.channels):
        total = splat(parameters[step.bias + output])
        for channel in range(source.channels):
            for y in range(source.height):
                start = source.start + channel * source.plane + y * source.row
                for at in range(start, start + source.width):
                    total = multiply_add(splat(parameters[position]), space[at], total)
                    position += 1
        space[target.start + output * target.plane] = activate(total, slope)


@compiled
def connect_back(
    step: Step,
    space: Pointer[Vector],
    parameters: Pointer[float],
    slope: Vector,
    jacobian: Pointer[Vector],
    reaches_source: bool,
) -> None:
    """Write the step's rows of `jacobian` and, if `reaches_source`, replace its source planes by their gradient."""
    source, target = step.source, step.target
    fan_in = source.channels * source.height * source.width
    position = step.weight
    for channel in range(source.channels):
        for y in range(source.height):
            start = source.start + channel * source.plane + y * source.row
            for at in range(start, start + source.width):
                total = splat(0.0)
                for output in range(target.channels):
                    gradient = space[target.start + output * target.plane]
                    jacobian[step.bias + output] = gradient
                    jacobian[position + output * fan_in] = gradient * space[at]
                    total = multiply_add(splat(parameters[position + output * fan_in]), gradient, total)
                if reaches_source:
                    space[at] = through_activation(total, space[at], slope)
                position += 1
