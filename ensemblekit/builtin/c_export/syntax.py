"""Small pieces of C."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

_LARGEST = float(np.finfo(np.float32).max)
_SMALLEST = float(np.finfo(np.float32).tiny)


def float_literal(value: float) -> str:
    """The shortest text for the nearest float32. An infinity becomes the largest one, which needs no math.h."""
    if math.isnan(value):
        return "(0.0f / 0.0f)"
    value = 0 if abs(value) < _SMALLEST else max(-_LARGEST, min(value, _LARGEST))
    return f"{np.float32(value)!s}f"


def string_literal(text: str) -> str:
    """Any text, readable where it is printable. A question mark is escaped, since two of them begin a trigraph."""

    def escaped(character: str) -> str:
        if not character.isprintable():
            return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogatepass"))
        return f"\\{character}" if character in '\\"?' else character

    return f'"{"".join(map(escaped, text))}"'


def index(offset: int, terms: Iterable[tuple[str, int]]) -> str:
    """The offset plus each variable times its stride."""
    parts = [name if stride == 1 else f"{name} * {stride}" for name, stride in terms if stride]
    return " + ".join([*parts, str(offset)] if offset or not parts else parts)


def block(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in body), "}"]


def counted(variables: Sequence[tuple[str, int | str]], body: list[str]) -> list[str]:
    """Nested loops, each variable from 0 up to its count."""
    for name, count in reversed(variables):
        body = block(f"for (int {name} = 0; {name} < {count}; {name}++)", body)
    return body
