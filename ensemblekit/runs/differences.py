"""Refusing to resume a run that is not the one in the folder."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ensemblekit.contracts.component import evolve
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.train import Speed
from ensemblekit.model.migration import migrate_recipe
from ensemblekit.model.own_modules.learner import OwnModule
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.loading import with_speed_table
from ensemblekit.recipe.options import change_components, show_value, to_table
from ensemblekit.recipe.parser import Parser
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.folder import RunFolder, reading


def checked_against(folder: RunFolder, recipe: Recipe, resume: bool, catalog: Catalog) -> Recipe:
    """Raises unless the folder is free, or holds this very run and is to be resumed. Gives the recipe to go on with."""
    if folder.empty:
        return recipe
    if not folder.recipe.is_file():
        raise UsageError(f"{folder.path} holds other files. Choose a new or empty folder.")
    if not resume:
        raise UsageError(f"{folder.path} already holds a run. Continue it with --resume, or choose another folder.")
    with reading(folder.recipe):
        tables = migrate_recipe(folder.read_recipe()) if folder.format_version == 1 else folder.read_recipe()
    before = Parser(catalog, lambda _: folder.path).parse(Recipe, with_speed_table(tables), str(folder.recipe))
    if before.train.split_copies:
        recipe = evolve(recipe, train=evolve(recipe.train, split_copies=True))
    if getattr(before.data, "encoder", None) == "plain" and type(recipe.data) is type(before.data):
        recipe = evolve(recipe, data=evolve(recipe.data, encoder="plain"))
    # The checkpoint knows the data by its content, so data that has moved is still the same.
    free = {"data.path", "data.root", "data.test"}
    refuse_differences(folder, "another recipe", _deciding(before), _deciding(recipe), free)
    return recipe


def _deciding(recipe: Recipe) -> Any:
    """The tables that decide the result. What a caller's modules start with is checked by their outputs."""
    learners = change_components(recipe.learner, lambda part: OwnModule() if isinstance(part, OwnModule) else part)
    return to_table(evolve(recipe, learner=learners, speed=Speed()))


def refuse_differences(
    folder: RunFolder, what: str, before: Mapping[str, Any], now: Mapping[str, Any], free: Collection[str] = ()
) -> None:
    """Raises a UsageError that lists each key whose value has changed, unless it is `free` to."""
    old, new = dict(_leaves(before)), dict(_leaves(now))
    changed = [key for key in old | new if key not in free and old.get(key) != new.get(key)]
    if changed:
        lines = [f"{key} was {_shown(old, key)}, and is now {_shown(new, key)}" for key in changed]
        raise UsageError("\n  ".join([f"{folder.path} was started with {what}:", *lines]))


def _shown(leaves: Mapping[str, Any], key: str) -> str:
    return show_value(leaves[key]) if key in leaves else "not set"


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(value, Mapping | list):
        yield key, value
        return
    for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _leaves(item, f"{key}.{name}" if key else str(name))
