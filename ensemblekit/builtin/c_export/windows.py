"""C for convolutions and pools.

Each layer is a function that gives one output row. It keeps only the padded input rows that a window covers, in a ring
of lines (rows, C, padded width), and asks the layer before it for the next ones. So no feature map between two such
layers is ever stored, and the innermost loop runs along a row without a test, which compilers turn into vector code.
"""

from collections.abc import Callable, Iterable

from ensemblekit.builtin.c_export.loops import NEUTRAL
from ensemblekit.builtin.c_export.program import VECTOR, Loop, Step, Window
from ensemblekit.builtin.c_export.scope import Scope
from ensemblekit.builtin.c_export.syntax import block, counted, index

ROW_LOOP = f"""\
/* With vectors it is faster to go on past a row's end, and leave those sums unread. */
#if defined(__SSE2__) || defined(__aarch64__)
#define WHOLE_VECTORS(width) ((width + {VECTOR - 1}) / {VECTOR} * {VECTOR})
#else
#define WHOLE_VECTORS(width) (width)
#endif

/* At -O3, GCC would unroll a short loop into scalar code before it tries vectors. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__clang__) && !defined(__OPTIMIZE_SIZE__)
#define ROW_LOOP _Pragma("GCC unroll 4")
#else
#define ROW_LOOP
#endif"""

_POOLED = ("n", "c", "pooled", "x")

# From a function's parameters after `w`, and its body, to its name.
Define = Callable[[str, list[str]], str]


def sums_size(steps: Iterable[Step]) -> int:
    """Of the static array `sums`, which holds one output row.

    As a local array it crashes: with -O2 -march=znver3, GCC 12 misaligns it and then stores aligned vectors in it.
    """
    return max((own.vector_width for step in steps if isinstance(step, Window) for own in step.chain()), default=0)


def window_statements(last: Window, scope: Scope, define: Define) -> list[str]:
    """Defines a function for each window of the chain, and gives the loop that asks the last for its rows."""
    chain, (images, _, rows, _) = last.chain(), last.out.shape
    image_parameter, image = ("int n, ", "n, ") if images > 1 else ("", "")
    layers, call = [window for window in chain if not window.pools_at_once], ""
    for window, following in zip(layers, [*layers[1:], None], strict=True):
        pool = next((own for own in chain if own.pools_at_once and own.source is window), None)
        if following is None:
            parameters, target = "int y", scope.element((pool or window).out, _POOLED if pool else "ncyx")
        else:
            parameters, target = "int y, float *restrict out", f"out[c * {following.padded_width} + x]"
        body = [*_fill(window, scope, call), *_compute(window, pool, scope, target)]
        if pool:
            parameters = parameters.replace("int y", "int pooled")
            body = block("for (int y = 2 * pooled; y < 2 * pooled + 2; y++)", body)
        name = define(image_parameter + parameters, [f"float *const lines = {scope.line_buffer(window)};", *body])
        call = f"{name}(w, {image}"
    return counted([("n", images), ("y", rows)] if images > 1 else [("y", rows)], [f"{call}y);"])


def _fill(window: Window, scope: Scope, call: str) -> list[str]:
    """Brings in the rows that the row before did not need. `r` counts rows of the padded input."""
    _, channels, height, width = window.input_shape
    (span, _), (stride, _), (top, left) = window.span, window.stride, window.padding
    line_size, row = channels * window.padded_width, f"(r - {top})" if top else "r"
    if isinstance(window.source, Window):
        fetch = [f"{call}{row}, line + {left});"]
    else:
        place = index(left, [("c", window.padded_width), ("x", 1)])
        loop = window.source if isinstance(window.source, Loop) else Loop(out=window.source, inputs=(window.source,))
        at = ["n", "c", row, "x"]
        value = [f"float v = {scope.element(loop.inputs[0], at)};", *scope.maps(loop, at), f"line[{place}] = v;"]
        fetch = counted([("c", channels), ("x", width)], value)
    end = index(span, [("y", stride)])
    body = [f"float *const line = lines + r % {span} * {line_size};"]
    if top or window.padded_width > width or (window.out.shape[2] - 1) * stride + span > height:
        # The margins of a line are written once: later rows leave them as they are.
        clear = counted([("x", line_size)], [f"line[x] = {NEUTRAL[window.reduction]};"])
        body += block(f"if (r < {span} || r >= {top + height})", clear)
        fetch = block(f"if (r >= {top} && r < {top + height})", fetch)
    return block(f"for (int r = y ? {index(span - stride, [('y', stride)])} : 0; r < {end}; r++)", body + fetch)


def _compute(window: Window, pool: Window | None, scope: Scope, target: str) -> list[str]:
    _, channels, _, width = window.out.shape
    inputs, line_size = window.input_shape[1], window.input_shape[1] * window.padded_width
    fan_in = window.weight.shape[1] if window.weight else 1
    per_group = channels * fan_in // inputs
    group = "c" if per_group == 1 else f"c / {per_group}"
    plane = index(0, [(group, 0 if fan_in == inputs else fan_in * window.padded_width)])
    if fan_in > 1:
        plane += f" + i * {window.padded_width}"

    taps = []
    for row in range(window.kernel[0]):
        line = index(row * window.dilation[0], [("y", window.stride[0])])
        taps.append(f"const float *const r{row} = lines + ({line}) % {window.span[0]} * {line_size} + {plane};")
    whole = f"WHOLE_VECTORS({width})"
    taps += _along_row(whole, _reduce(window, scope, "sums[x] +=" if fan_in > 1 else "sums[x] ="))
    if fan_in > 1:
        taps = counted([("x", whole)], ["sums[x] = 0;"]) + counted([("i", fan_in)], taps)
    finish = ["float v = sums[x];", *scope.maps(window, "ncyx"), f"{'sums[x]' if pool else target} = v;"]
    pooling = _pool_row(pool, scope, target) if pool else []
    only_sums = pool and not any(view.strides[3] for own in window.maps for view in own.operands)
    return counted([("c", channels)], taps + _along_row(whole if only_sums else width, finish) + pooling)


def _pool_row(pool: Window, scope: Scope, target: str) -> list[str]:
    """From the row in `sums`. The upper of two rows waits in the target for the lower."""
    join = "larger({}, {})" if pool.reduction == "max" else "{} + {}"
    pair, width = join.format("sums[2 * x]", "sums[2 * x + 1]"), pool.out.shape[3]
    lower = [f"float v = {join.format(target, pair)};", *scope.maps(pool, _POOLED), f"{target} = v;"]
    upper = block("if (y % 2 == 0)", _along_row(width, [f"{target} = {pair};"]))
    return upper + block("else", _along_row(width, lower))


def _along_row(width: int | str, body: list[str]) -> list[str]:
    return ["ROW_LOOP", *counted([("x", width)], body)]


def _reduce(window: Window, scope: Scope, assignment: str) -> list[str]:
    """One window of one input channel, a row of the kernel to a line."""
    rows, columns = window.kernel
    lines = []
    for row in range(rows):
        taps = [f"r{row}[{index(n * window.dilation[1], [('x', window.stride[1])])}]" for n in range(columns)]
        if window.weight:
            weights = [window.weight.shifted((0, 0, row, n)) for n in range(columns)]
            taps = [f"{scope.element(own, 'ci')} * {tap}" for own, tap in zip(weights, taps, strict=True)]
        if window.reduction == "max":
            lines += [f"v = larger(v, {tap});" if row or n else f"float v = {tap};" for n, tap in enumerate(taps)]
        else:
            lines.append(f"{'v +=' if row else 'float v ='} {' + '.join(taps)};")
    return [*lines, f"{assignment} v;"]
