"""Refusing to resume a run that is not the one in the folder."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ensemblekit.errors import UsageError
from ensemblekit.recipe.options import show_value
from ensemblekit.runs.folder import RunFolder


def refuse_differences(
    folder: RunFolder, what: str, before: Mapping[str, Any], now: Mapping[str, Any], free: Collection[str] = ()
) -> None:
    """Raises a UsageError that lists each key whose value has changed, unless it is `free` to."""
    old, new = dict(_leaves(before)), dict(_leaves(now))
    changed = [key for key in old | new if key not in free and old.get(key) != new.get(key)]
    if changed:
        lines = [f"{key} was {old.get(key, 'not set')}, and is now {new.get(key, 'not set')}" for key in changed]
        raise UsageError("\n  ".join([f"{folder.path} was started with {what}:", *lines]))


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if not isinstance(value, Mapping | list):
        yield key, show_value(value)
        return
    for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _leaves(item, f"{key}.{name}" if key else str(name))
