"""What a model computes for one row, as steps over flat buffers. Whole numbers and truth values are floats too."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, Self

import attrs
import torch
from torch import Tensor

# The floats in a vector of 256 bits.
VECTOR = 8

Reduction = Literal["sum", "max", "min"]


@attrs.define(eq=False)
class Buffer:
    """A flat array.

    values: those of a constant, float32 or int8.
    name: what C calls it, if it outlives the function that writes it.
    """

    size: int
    values: Tensor | None = None
    name: str | None = None


@attrs.frozen
class View:
    """A tensor in a buffer."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, buffer: Buffer, tensor: Tensor) -> Self:
        """Laid out as the tensor is in its storage."""
        return cls(buffer, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    @classmethod
    def constant(cls, tensor: Tensor) -> Self:
        """A copy, in which what the tensor repeats along an axis is stored once."""
        distinct = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
        dtype = torch.int8 if tensor.dtype == torch.int8 else torch.float32
        values = distinct.detach().to(dtype).clone(memory_format=torch.contiguous_format)
        return cls.of(Buffer(values.numel(), values.flatten()), values.expand(tensor.shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> Tensor:
        """Those of a constant."""
        assert self.buffer.values is not None
        return self.within(self.buffer.values)

    def within(self, flat: Tensor) -> Tensor:
        """Its elements of a tensor that stands for its buffer."""
        return flat.as_strided(self.shape, self.strides, self.offset)

    def shifted(self, place: Sequence[int]) -> "View":
        """With the element at that place as its first."""
        distance = sum(n * stride for n, stride in zip(place, self.strides, strict=True))
        return attrs.evolve(self, offset=self.offset + distance)

    def same_elements(self, other: "View") -> bool:
        """Whether they differ at most by axes of size 1."""
        return self.squeezed() == other.squeezed()

    def squeezed(self) -> "View":
        axes = [axis for axis, size in enumerate(self.shape) if size != 1]
        shape, strides = (tuple(own[axis] for axis in axes) for own in (self.shape, self.strides))
        return attrs.evolve(self, shape=shape, strides=strides)

    def unsqueezed(self, shape: Sequence[int]) -> "View":
        """In a shape that differs from its own only by axes of size 1."""
        strides = iter(self.squeezed().strides)
        return attrs.evolve(self, shape=tuple(shape), strides=tuple(0 if n == 1 else next(strides) for n in shape))


@attrs.frozen
class Map:
    """A C expression that gives a step's next `v`. In it {0}, {1}, ... are elements of operands of the step's shape."""

    formula: str
    operands: tuple[View, ...] = ()


@attrs.define(eq=False, kw_only=True)
class Step:
    """Computes a value `v` for each element of `out`, passes it through the maps, and stores it."""

    out: View
    maps: list[Map] = attrs.Factory(list)

    def reads(self) -> Iterator[View]:
        for own in self.maps:
            yield from own.operands

    @property
    def multiplications(self) -> int:
        return self.out.size * sum(own.formula.count(" * ") for own in self.maps)


@attrs.define(eq=False, kw_only=True)
class Loop(Step):
    """`v` is the term, a C expression of the inputs' elements, reduced over the axes that they have beyond `out`'s."""

    inputs: tuple[View, ...]
    term: str = "{0}"
    reduction: Reduction | None = None

    def reads(self) -> Iterator[View]:
        yield from self.inputs
        yield from super().reads()

    @property
    def multiplications(self) -> int:
        return super().multiplications + sum(view.size for view in self.inputs[:1]) * self.term.count(" * ")


@attrs.define(eq=False, kw_only=True)
class Window(Step):
    """A convolution or a pool, from (B, C, H, W) to (B, C', H', W'). Pairs are for the height and the width.

    source: the input; or the window or elementwise loop before it, which then makes each row only when it is needed.
    weight: a convolution's, (C', C / groups, *kernel). Without one, each channel is reduced alone.
    """

    source: "View | Window | Loop"
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int] = (1, 1)
    weight: View | None = None
    reduction: Reduction = "sum"

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.source.shape if isinstance(self.source, View) else self.source.out.shape

    @property
    def span(self) -> tuple[int, int]:
        """The rows and columns that one window covers."""
        rows, columns = ((size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilation, strict=True))
        return rows, columns

    @property
    def padded_width(self) -> int:
        return max(self.padding[1] + self.input_shape[3], (self.out.shape[3] - 1) * self.stride[1] + self.span[1])

    @property
    def pools_at_once(self) -> bool:
        """Whether it is a plain 2x2 pool after a convolution, which then pools each row as it makes it."""
        halves = self.kernel == self.stride == (2, 2) and self.padding == (0, 0) and self.dilation == (1, 1)
        whole_windows = self.out.shape[2:] == (self.input_shape[2] // 2, self.input_shape[3] // 2)
        after_convolution = isinstance(self.source, Window) and self.source.weight is not None
        return self.weight is None and halves and whole_windows and after_convolution

    @property
    def vector_width(self) -> int:
        """An output row's width, rounded up to whole vectors."""
        return -(-self.out.shape[3] // VECTOR) * VECTOR

    @property
    def line_buffer_size(self) -> int:
        """It keeps only the input rows that one window covers, and room for the last vector to read past them."""
        beyond = (self.vector_width - self.out.shape[3]) * self.stride[1]
        return 0 if self.pools_at_once else self.span[0] * self.input_shape[1] * self.padded_width + beyond

    def chain(self) -> list["Window"]:
        """The windows that feed it, and then itself."""
        return [*(self.source.chain() if isinstance(self.source, Window) else ()), self]

    def reads(self) -> Iterator[View]:
        yield from [self.source] if isinstance(self.source, View) else self.source.reads()
        if self.weight is not None:
            yield self.weight
        yield from super().reads()

    @property
    def multiplications(self) -> int:
        before = 0 if isinstance(self.source, View) else self.source.multiplications
        taps = 0 if self.weight is None else math.prod(self.weight.shape[1:])
        return before + super().multiplications + self.out.size * taps


@attrs.frozen(kw_only=True)
class Program:
    """A whole ensemble. Each list of steps becomes a function.

    input: one prepared row, which holds bytes if `eight_bit` and otherwise floats.
    preprocessing: it includes the trunks.
    models: each writes its members' outputs to a buffer called "output", of the size in `output_sizes`.
    aggregation: from the buffer "outputs" to "answers".
    decision: the buffer whose largest number is at the class's place, if each row has one class.
    """

    input: View
    eight_bit: bool
    preprocessing: list[Step]
    models: list[list[Step]]
    output_sizes: list[int]
    aggregation: list[Step]
    answers: Buffer
    decision: Buffer | None

    @property
    def functions(self) -> list[list[Step]]:
        return [self.preprocessing, *self.models, self.aggregation]

    @property
    def multiplications(self) -> int:
        return sum(step.multiplications for steps in self.functions for step in steps)
