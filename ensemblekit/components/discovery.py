"""Finding the installed plugins."""

import importlib
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points

import pluggy

from ensemblekit.components import hooks
from ensemblekit.components.catalog import Catalog


def discover() -> Catalog:
    """A new catalog of the built-in components and those of every installed plugin."""
    catalog = Catalog()
    add_plugin(catalog, "core", partial(importlib.import_module, "ensemblekit.builtin"))
    for entry in sorted(entry_points(group=hooks.PROJECT), key=lambda entry: entry.name):
        name = f"{entry.name} ({entry.value})" if entry.name in catalog.plugins else entry.name
        add_plugin(catalog, name, entry.load)
    return catalog


def add_plugin(catalog: Catalog, name: str, load: Callable[[], object]) -> None:
    """Each plugin gets a manager of its own, so that its faults and its components are known to be its."""
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    try:
        manager.register(load(), name)
        manager.check_pending()
        manager.hook.register_components(register=partial(catalog.register, plugin=name))
        manager.hook.register_recipes(register=partial(catalog.register_recipes, plugin=name))
    except Exception as error:
        catalog.broken_plugins[name] = f"{type(error).__name__}: {error}"
    else:
        catalog.plugins.append(name)
