"""Everything that plugins have registered."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import cast

import attrs

from ensemblekit.contracts.component import Component
from ensemblekit.contracts.errors import UsageError, suggest
from ensemblekit.contracts.kinds import KINDS


class Registry[T]:
    """Things of one kind by name. A name that two plugins claim fails only when it is asked for."""

    def __init__(self, kind: str, broken_plugins: Mapping[str, str]) -> None:
        self.kind = kind
        self._broken_plugins = broken_plugins
        self._claims: dict[str, dict[str, T]] = {}

    def add(self, name: str, entry: T, plugin: str) -> None:
        self._claims.setdefault(name, {})[plugin] = entry

    def claims(self) -> Iterator[tuple[str, str, T]]:
        """Each name, with the plugin that claims it and its entry."""
        for name, by_plugin in sorted(self._claims.items()):
            for plugin, entry in by_plugin.items():
                yield name, plugin, entry

    def in_order_of_arrival(self) -> list[T]:
        return [entry for by_plugin in self._claims.values() for entry in by_plugin.values()]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._claims))

    def __getitem__(self, name: str) -> T:
        if name not in self._claims:
            broken = "".join(f" The plugin {p!r} did not load: {error}" for p, error in self._broken_plugins.items())
            raise UsageError(f"there is no {self.kind} called {name!r}. {suggest(name, self)}{broken}")
        (first, entry), *others = self._claims[name].items()
        if others:
            raise UsageError(f"the plugins {first!r} and {others[0][0]!r} both have a {self.kind} called {name!r}.")
        return entry


class Catalog:
    """One registry for each kind of component, and one of recipes."""

    def __init__(self) -> None:
        self.plugins: list[str] = []
        self.broken_plugins: dict[str, str] = {}
        self.recipes: Registry[Path] = Registry("recipe", self.broken_plugins)
        self.registries: dict[str, Registry[type[Component]]] = {
            kind.kind: Registry(kind.kind, self.broken_plugins) for kind in KINDS
        }

    def of[C: Component](self, kind: type[C]) -> Registry[type[C]]:
        return cast("Registry[type[C]]", self.registries[kind.kind])

    def register(self, *components: type[Component], plugin: str = "this program") -> None:
        """Make component classes known to recipes. A diversity loss is an objective as well."""
        for cls in components:
            _check_component(cls)
            for kind in KINDS:
                if issubclass(cls, kind):
                    self.registries[kind.kind].add(cls.name, cls, plugin)

    def register_recipes(self, folder: Path, plugin: str = "this program") -> None:
        for path in folder.glob("*.toml"):
            self.recipes.add(path.stem, path, plugin)


def _check_component(cls: type[Component]) -> None:
    if not (isinstance(cls, type) and issubclass(cls, KINDS)):
        raise UsageError(f"{cls!r} must be a subclass of one of {', '.join(kind.__name__ for kind in KINDS)}.")
    if not isinstance(getattr(cls, "name", None), str):
        raise UsageError(f'{cls.__name__} needs a name for recipes to use, as in: name = "mine"')
    if "__attrs_attrs__" not in vars(cls) or not attrs.has(cls):
        raise UsageError(f"{cls.__name__} needs the decorator @ensemblekit.component.")
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and any(isinstance(vars(base).get(name), property) for base in cls.__mro__):
            raise UsageError(f"{cls.__name__}.{name} needs the decorator @property.")
    if inspect.isabstract(cls):
        raise UsageError(f"{cls.__name__} lacks the method {', '.join(sorted(vars(cls)['__abstractmethods__']))}.")
