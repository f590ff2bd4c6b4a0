"""Finding, reading and checking a recipe."""

import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from ensemblekit.contracts import limits
from ensemblekit.contracts.component import evolve
from ensemblekit.contracts.data_source import DataSource, Given
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.plan import Method
from ensemblekit.contracts.train import Speed, Train
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.options import option_types, to_table
from ensemblekit.recipe.overrides import assign, lay_over, parse_assignment
from ensemblekit.recipe.parser import Key, Mistake, Parser
from ensemblekit.recipe.references import InMemory
from ensemblekit.recipe.schema import Recipe

PathName = str | PathLike[str]
RecipeLike = PathName | Mapping[str, Any]
Overrides = Mapping[str, Any] | Iterable[str | tuple[str, Any]]

_ROWS_FOR_DEFAULT_EPOCHS = 10_000
# So that `train.optimizer.lr` can be set without naming the default optimizer.
_NAMED_DEFAULTS = {
    "train": {"optimizer": {"name": Train().optimizer.name}, "schedule": {"name": Train().schedule.name}}
}


def load_recipe(
    recipe: RecipeLike, catalog: Catalog, *, data: PathName | Given | None = None, overrides: Overrides = ()
) -> Recipe:
    """`recipe` is a file, a registered recipe's name, or tables. `data` replaces its source; overrides come last."""
    if isinstance(recipe, Mapping):
        source, folder, tables = "the recipe", Path(), dict(recipe)
    else:
        path = find_recipe(recipe, catalog)
        source, folder, tables = str(recipe), path.parent, read_toml(path)

    changed: list[Key] = []
    parser = Parser(catalog, lambda key: Path() if any(key[: len(c)] == c for c in changed) else folder)
    changes = _as_pairs(overrides, parser.mistakes)
    if changes:
        source += " with its overrides"
    if data is not None:
        changes.insert(0, ("data", _new_source(tables.get("data"), data, catalog)))
    tables = with_speed_table(tables)
    for name, value in changes:
        key = tuple(name.split("."))
        try:
            tables = assign(tables, key, value)
            changed.append(key)
        except UsageError as error:
            parser.mistakes.append(Mistake(key, str(error)))

    defaults = lay_over(_NAMED_DEFAULTS, _method_defaults(tables.get("method"), catalog))
    tables = with_speed_table(lay_over(defaults, tables))
    if isinstance(train := tables["train"], Mapping) and "epochs" not in train:
        tables["train"] = {"enough_rows": _ROWS_FOR_DEFAULT_EPOCHS, **train}
    parsed = parser.parse(Recipe, tables, source)
    parsed = evolve(parsed, data=parsed.data.for_learners(parsed.learner))
    sizes = [tuning.image_size for learner in parsed.learner if (tuning := learner.tuning) and tuning.image_size]
    if sizes and parsed.train.image_size is None:
        return evolve(parsed, train=evolve(parsed.train, image_size=max(sizes)))
    return parsed


def with_speed_table(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Moves the keys of [speed] that were written under [train]."""
    train, speed = tables.get("train"), tables.get("speed", {})
    if not (isinstance(train, Mapping) and isinstance(speed, Mapping)):
        return dict(tables)
    moved = {key: value for key, value in train.items() if key in option_types(Speed)}
    return {**tables, "train": {key: train[key] for key in train if key not in moved}, "speed": {**speed, **moved}}


def find_recipe(recipe: PathName, catalog: Catalog) -> Path:
    path = Path(recipe)
    if path.is_file():
        return path
    if path.suffix or len(path.parts) != 1:
        shipped = f" The shipped one is called {path.stem}." if path.stem in catalog.recipes else ""
        raise UsageError(f"there is no recipe file {path}.{shipped}")
    return catalog.recipes[path.name]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > limits.RECIPE_BYTES:
            raise UsageError(f"it is larger than {limits.RECIPE_BYTES:,} bytes")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read as a recipe, which is TOML saved as UTF-8: {error}") from None


def _new_source(old: Any, data: PathName | Given, catalog: Catalog) -> Any:
    """The [data] table that `--data` stands for. If the old one is of the same source, its other options stay."""
    named = old.get("name") if isinstance(old, Mapping) else old
    claims = [claim for claim in catalog.of(DataSource).claims() if claim[0] == named or not claim[2].only_by_name]
    claims.sort(key=lambda claim: claim[0] != named)
    if isinstance(data, Given) and isinstance(data.x, str | PathLike):
        if data.y is not None:
            raise UsageError(f"{data.x} is a file, which has its own labels. Leave y out, or name a table's column.")
        data = data.x
    if isinstance(data, Given):
        taker = next((name for name, _, source in claims if source.takes(data.x)), InMemory.name)
        return assign(lay_over(old, {"name": taker}), ("path",), None)
    path = Path(data).expanduser()
    if not path.exists():
        raise UsageError(f"there is no file or folder {path}.")
    for name, _, source in claims:
        if source.reads(path):
            return lay_over(old, {"name": name, "path": str(path)})
    readers = ", ".join(name for name, _, source in claims if "path" in option_types(source))
    raise UsageError(
        f"no data source reads {path}. Those that take a path are: {readers}; see `ensemblekit list data`."
    )


def as_list(overrides: Overrides) -> list[str | tuple[str, Any]]:
    if isinstance(overrides, str):
        return [overrides]
    return list(overrides.items() if isinstance(overrides, Mapping) else overrides)


def _as_pairs(overrides: Overrides, mistakes: list[Mistake]) -> list[tuple[str, Any]]:
    pairs = []
    for change in as_list(overrides):
        try:
            pairs.append(parse_assignment(change) if isinstance(change, str) else change)
        except UsageError as error:
            mistakes.append(Mistake(("--set",), str(error)))
    return pairs


def _method_defaults(method: Any, catalog: Catalog) -> Any:
    if isinstance(method, Method):
        return to_table(method.defaults)
    name = method.get("name") if isinstance(method, Mapping) else method
    with suppress(UsageError):  # The parser reports an unknown method among the other mistakes.
        return to_table(catalog.of(Method)[str(name)].defaults)
    return {}
