"""From plain tables to typed objects, collecting every mistake on the way."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import attrs

from ensemblekit.contracts.errors import UsageError, suggest
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.options import (
    alternatives,
    describe_type,
    given_options,
    is_component,
    option_types,
    show_value,
)

Key = tuple[str, ...]


@attrs.frozen
class Mistake:
    key: Key
    message: str

    def __str__(self) -> str:
        return f"{'.'.join(self.key)}: {self.message}" if self.key else self.message


def mistakes_error(source: str, mistakes: list[Mistake]) -> UsageError:
    count = "1 mistake" if len(mistakes) == 1 else f"{len(mistakes)} mistakes"
    return UsageError("\n  ".join([f"{source} has {count}:", *map(str, mistakes)]))


class Parser:
    """`folder_of` says what a relative path under a key is relative to."""

    def __init__(self, catalog: Catalog, folder_of: Callable[[Key], Path] = lambda _: Path()) -> None:
        self._catalog = catalog
        self._folder_of = folder_of
        self.mistakes: list[Mistake] = []

    def parse[T](self, cls: type[T], value: Any, source: str) -> T:
        """Raises one UsageError that lists all mistakes."""
        parsed = self._read(cls, value, ())
        if self.mistakes:
            raise mistakes_error(source, self.mistakes)
        return cast(T, parsed)

    def _note(self, key: Key, message: str) -> None:
        self.mistakes.append(Mistake(key, message))

    def _read(self, declared: Any, value: Any, key: Key) -> Any:
        fitting = [hint for hint in alternatives(declared) if _fits(hint, value)]
        if not fitting:
            return self._note(key, _mismatch(declared, value, key))
        hint = get_args(fitting[0])[0] if get_origin(fitting[0]) is Annotated else fitting[0]
        if get_origin(hint) is tuple:
            if not isinstance(value, list | tuple):
                return (self._read(get_args(hint)[0], value, key),)
            return tuple(self._read(get_args(hint)[0], item, (*key, str(i))) for i, item in enumerate(value))
        if get_origin(hint) is dict:
            return {name: self._read(get_args(hint)[1], item, (*key, name)) for name, item in value.items()}
        if attrs.has(type(value)):
            checked = self._read_options(type(value), given_options(value), key)
            return checked and attrs.evolve(value, **given_options(checked))
        if is_component(hint):
            return self._read_component(hint, {"name": value} if isinstance(value, str) else dict(value), key)
        if attrs.has(hint):
            return self._read_options(hint, value, key)
        if hint is Path:
            return (self._folder_of(key) / Path(value).expanduser()).absolute()
        return float(value) if hint is float else value

    def _read_component(self, kind: Any, table: dict[str, Any], key: Key) -> Any:
        registry = self._catalog.of(kind)
        name = table.pop("name", None)
        if not isinstance(name, str):
            found = "missing" if name is None else f"found {show_value(name)}"
            return self._note((*key, "name"), f"{found}. {suggest('', registry)}")
        try:
            cls = registry[name]
        except UsageError as error:
            return self._note((*key, "name"), str(error))
        return self._read_options(cls, table, key)

    def _read_options(self, cls: type, table: Mapping[str, Any], key: Key) -> Any:
        hints = option_types(cls)
        before = len(self.mistakes)
        within = list(self._keys_within(cls, table)) if table.keys() - hints.keys() else []
        options = {}
        for name, value in table.items():
            if name in hints:
                options[name] = self._read(hints[name], value, (*key, name))
            else:
                meant = [".".join((*key, *inner)) for inner in within if inner[-1] == name]
                advice = f"Did you mean {' or '.join(meant)}?" if meant else suggest(name, hints)
                self._note((*key, name), f"unknown key, set to {show_value(value)}. {advice}")
        for field in attrs.fields(cls):
            if field.default is attrs.NOTHING and field.name not in table:
                self._note((*key, field.name), f"missing. Allowed: {describe_type(hints[field.name])}.")
        if len(self.mistakes) > before:
            return None
        try:
            return cls(**options)
        except ValueError as error:
            return self._note(key, str(error))

    def _keys_within(self, cls: type, table: Mapping[str, Any]) -> Iterator[Key]:
        """Those of `cls`, and those of the tables and the named components inside it."""
        for name, declared in option_types(cls).items():
            yield (name,)
            hint, value = alternatives(declared)[0], table.get(name, {})
            hint = get_args(hint)[0] if get_origin(hint) is tuple else hint
            inner = {"name": value} if isinstance(value, str) else value
            if not isinstance(inner, Mapping):
                continue
            if is_component(hint):
                classes = [own for called, _, own in self._catalog.of(hint).claims() if called == inner.get("name")]
            else:
                classes = [hint] if attrs.has(hint) else []
            yield from ((name, *key) for own in classes for key in self._keys_within(own, inner))


def _fits(hint: Any, value: Any) -> bool:
    """Whether the value has the hint's form; what is inside a list or table is judged later."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _fits(arguments[0], value) and value in arguments[1]
    if origin is Literal:
        return any(type(value) is type(choice) and value == choice for choice in arguments)
    if origin is tuple:
        # [learner] stands for a list of one [[learner]].
        return isinstance(value, list | tuple) or (is_component(arguments[0]) and _fits(arguments[0], value))
    if origin is dict:
        return isinstance(value, Mapping)
    if is_component(hint):
        return isinstance(value, (str, Mapping, hint))
    if attrs.has(hint):
        return isinstance(value, (Mapping, hint))
    if hint is Path:
        return isinstance(value, str | Path)
    if hint in (int, float):
        number = isinstance(value, (int, hint)) and not isinstance(value, bool)
        return number and -(2**63) <= value < 2**63 and math.isfinite(value)
    return isinstance(value, hint)


def _mismatch(hint: Any, value: Any, key: Key) -> str:
    words = [word for choice in alternatives(hint) if get_origin(choice) is Literal for word in get_args(choice)]
    if words and isinstance(value, str) and len(alternatives(hint)) == 1:
        return f"found {show_value(value)}. {suggest(value, map(str, words))}"
    example = f""" In a command: --set '{".".join(key)}=["a", "b"]'""" if hint == tuple[str, ...] else ""
    return f"found {show_value(value)}. Allowed: {describe_type(hint)}.{example}"
