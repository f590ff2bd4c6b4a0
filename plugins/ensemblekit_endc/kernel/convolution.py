"""3x3 convolutions, one pair of planes at a time: nine weights and a sliding window stay in registers."""

from ensemblekit_endc.kernel.program import Step
from ensemblekit_endc.kernel.vectors import (
    Pointer,
    Vector,
    activate,
    compiled,
    multiply_add,
    shift,
    splat,
    through_activation,
)

Column = tuple[Vector, Vector, Vector]


@compiled
def _column(plane: Pointer[Vector], at: int, row: int) -> Column:
    return plane[at - row], plane[at], plane[at + row]


@compiled
def _weight_column(kernel: Pointer[float], at: int, row: int) -> Column:
    return splat(kernel[at - row]), splat(kernel[at]), splat(kernel[at + row])


@compiled
def _dot(left: Column, right: Column, total: Vector) -> Vector:
    total = multiply_add(left[1], right[1], multiply_add(left[0], right[0], total))
    result: Vector = multiply_add(left[2], right[2], total)
    return result


@compiled
def _add_scaled(totals: Column, column: Column, factor: Vector) -> Column:
    return (
        multiply_add(column[0], factor, totals[0]),
        multiply_add(column[1], factor, totals[1]),
        multiply_add(column[2], factor, totals[2]),
    )


@compiled
def convolve(step: Step, space: Pointer[Vector], parameters: Pointer[float], slope: Vector) -> None:
    """Fill the step's target planes."""
    shape = step.source
    fan_in, fan_out = shape.channels // step.groups, step.target.channels // step.groups
    for output in range(step.target.channels):
        target = shift(space, step.target.start + output * shape.plane)
        for term in range(fan_in):
            source = shift(space, shape.start + (output // fan_out * fan_in + term) * shape.plane)
            kernel = shift(parameters, step.weight + 9 * (output * fan_in + term))
            left_weights = _weight_column(kernel, 3, 3)
            middle_weights = _weight_column(kernel, 4, 3)
            right_weights = _weight_column(kernel, 5, 3)
            bias = splat(parameters[step.bias + output]) if term == 0 else splat(0.0)
            activates = term == fan_in - 1 and step.target.activated != 0
            for y in range(shape.height):
                start = y * shape.row
                # Each column is loaded once and serves three pixels, whose sums are under way together.
                column = _column(source, start, shape.row)
                current = _dot(middle_weights, column, bias)
                following = _dot(left_weights, column, bias)
                for at in range(start, start + shape.width):
                    column = _column(source, at + 1, shape.row)
                    value = _dot(right_weights, column, current)
                    current = _dot(middle_weights, column, following)
                    following = _dot(left_weights, column, bias)
                    if term > 0:
                        value = value + target[at]
                    target[at] = activate(value, slope) if activates else value


@compiled
def convolve_back(
    step: Step,
    space: Pointer[Vector],
    parameters: Pointer[float],
    slope: Vector,
    jacobian: Pointer[Vector],
    spare: Pointer[Vector],
    reaches_source: bool,
) -> None:
    """Write the step's rows of `jacobian` and, if `reaches_source`, replace its source planes by their gradient."""
    shape = step.source
    fan_in, fan_out = shape.channels // step.groups, step.target.channels // step.groups
    zero = splat(0.0)
    for channel in range(shape.channels):
        source = shift(space, shape.start + channel * shape.plane)
        for term in range(fan_out):
            output = channel // fan_in * fan_out + term
            gradient = shift(space, step.target.start + output * shape.plane)
            position = step.weight + 9 * (output * fan_in + channel % fan_in)
            # Seen from a source pixel the kernel is turned by half a circle, and one window of the target's
            # gradient gives both that pixel's gradient and its share of the nine weights' gradients.
            kernel = shift(parameters, position)
            left_weights = _weight_column(kernel, 5, -3)
            middle_weights = _weight_column(kernel, 4, -3)
            right_weights = _weight_column(kernel, 3, -3)
            left_sums = middle_sums = right_sums = (zero, zero, zero)
            bias_sum = zero
            for y in range(shape.height):
                start = y * shape.row
                left, middle = (zero, zero, zero), _column(gradient, start, shape.row)
                for at in range(start, start + shape.width):
                    right = _column(gradient, at + 1, shape.row)
                    value = source[at]
                    left_sums = _add_scaled(left_sums, left, value)
                    middle_sums = _add_scaled(middle_sums, middle, value)
                    right_sums = _add_scaled(right_sums, right, value)
                    bias_sum = bias_sum + middle[1]
                    if reaches_source:
                        total = _dot(left_weights, left, spare[at] if term > 0 else zero)
                        total = _dot(right_weights, right, _dot(middle_weights, middle, total))
                        if term < fan_out - 1:
                            spare[at] = total
                        else:
                            source[at] = through_activation(total, value, slope)
                    left, middle = middle, right
            jacobian[step.bias + output] = bias_sum
            for y in range(3):
                jacobian[position + 8 - 3 * y] = left_sums[y]
                jacobian[position + 7 - 3 * y] = middle_sums[y]
                jacobian[position + 6 - 3 * y] = right_sums[y]
