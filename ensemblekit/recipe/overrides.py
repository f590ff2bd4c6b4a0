"""Changing a recipe's tables before they are parsed."""

import tomllib
from collections.abc import Mapping
from typing import Any

from ensemblekit.contracts.errors import UsageError


def parse_assignment(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where VALUE is TOML. Anything else is text, since shells eat quotes."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"found {text!r}. Allowed: KEY=VALUE, as in train.epochs=3.")
    try:
        parsed = tomllib.loads(f"value = {value}")
    except tomllib.TOMLDecodeError:
        return key.strip(), value
    return key.strip(), parsed["value"] if len(parsed) == 1 else value


def parse_sweep(text: str) -> tuple[str, list[Any]]:
    """KEY=A,B,C."""
    key, _ = parse_assignment(text)
    listed = text.partition("=")[2]
    _, values = parse_assignment(f"{key}=[{listed}]")
    return key, values if isinstance(values, list) else [parse_assignment(f"{key}={v}")[1] for v in listed.split(",")]


def assign(container: Any, key: tuple[str, ...], value: Any) -> Any:
    """A copy of `container` with the value under `key` replaced, or removed if `value` is None."""
    if not key:
        return value
    first, rest = key[0], key[1:]
    if isinstance(container, list | tuple):
        if not first.isdecimal():
            if len(container) == 1:
                return [assign(container[0], key, value)]
            raise UsageError(f"{first!r} is in a list; put the item's number before it, counting from 0.")
        if int(first) >= len(container):
            raise UsageError(f"there is no item {first} in a list of {len(container)}; count from 0.")
        return [assign(item, rest, value) if i == int(first) else item for i, item in enumerate(container)]
    table = _as_table(container)
    if not isinstance(table, Mapping):
        raise UsageError(f"{first!r} cannot be set inside {container!r}, which is not a table.")
    changed = {**table, first: assign(table.get(first, {}), rest, value)}
    return {name: item for name, item in changed.items() if item is not None}


def lay_over(defaults: Any, given: Any) -> Any:
    """`given`, with gaps filled from `defaults`. Options of one component never pass to another."""
    if isinstance(defaults, Mapping) and "name" in defaults:
        given = _as_table(given)
    if not (isinstance(defaults, Mapping) and isinstance(given, Mapping)):
        return given
    if "name" in given and given["name"] != defaults.get("name"):
        return given
    return {**defaults, **{key: lay_over(defaults.get(key), value) for key, value in given.items()}}


def _as_table(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value
