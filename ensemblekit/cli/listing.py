"""The text of `ensemblekit list`."""

import inspect
import itertools
import shutil
import textwrap
from pathlib import Path

import attrs

from ensemblekit.contracts.component import Component
from ensemblekit.contracts.errors import UsageError, suggest
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.options import describe_type, option_types, show_value, to_table


def listing(catalog: Catalog, kind: str | None, name: str | None) -> str:
    kinds = [*catalog.registries, "recipe", "plugin"]
    if kind is None:
        hint = "`ensemblekit list KIND` describes them, and `ensemblekit list KIND NAME` gives the options of one."
        return "\n".join([*(_columns(k, ", ".join(_entries(catalog, k)) or "none", 15) for k in kinds), "", hint])
    singular = {spelling: k for k in kinds for spelling in (k, f"{k}s", f"{k}es", f"{k[:-1]}ies")}
    if kind not in singular:
        raise UsageError(f"there is no kind {kind!r}. {suggest(kind, kinds)}")
    kind = singular[kind]
    if name is None or kind == "plugin":
        entries = _entries(catalog, kind)
        width = max(map(len, entries), default=0) + 2
        return "\n".join(_columns(entry, summary, width) for entry, summary in entries.items())
    if kind == "recipe":
        return catalog.recipes[name].read_text(encoding="utf-8-sig")
    return _help(catalog.registries[kind][name])


def option_rows(cls: type) -> list[tuple[str, str, str]]:
    """Each option's name, type and default."""
    hints = option_types(cls)
    return [
        (field.name, describe_type(hints[field.name]), _default(field.default))
        for field in attrs.fields(cls)
        if field.name in hints
    ]


def _entries(catalog: Catalog, kind: str) -> dict[str, str]:
    if kind == "plugin":
        broken = {f"{plugin} (broken)": error for plugin, error in catalog.broken_plugins.items()}
        return dict.fromkeys(catalog.plugins, "loaded") | broken
    if kind == "recipe":
        return {name: _opening_comment(path) for name, _, path in catalog.recipes.claims()}
    return {name: _summary(cls) for name, _, cls in catalog.registries[kind].claims()}


def _opening_comment(path: Path) -> str:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    comment = " ".join(line.lstrip("# ") for line in itertools.takewhile(lambda line: line.startswith("#"), lines))
    return comment.partition(". ")[0].rstrip(".") + "."


def _summary(cls: type[Component]) -> str:
    return " ".join((inspect.getdoc(cls) or "").partition("\n\n")[0].split())


def _help(cls: type[Component]) -> str:
    rows = option_rows(cls)
    width = max((len(name) for name, _, _ in rows), default=0) + 4
    options = [_columns(f"  {name}", f"{kind} ({default})", width) for name, kind, default in rows]
    return "\n".join(
        [f"{cls.kind} {cls.name}", "", inspect.getdoc(cls) or "", "", "Options:", *(options or ["  none"])]
    )


def _default(value: object) -> str:
    if value is attrs.NOTHING:
        return "required"
    if value is None or isinstance(value, attrs.Factory):  # type: ignore[arg-type]
        return "optional"
    return f"default {show_value(value.name if isinstance(value, Component) else to_table(value))}"


def _columns(left: str, right: str, width: int) -> str:
    columns = max(shutil.get_terminal_size((120, 24)).columns, width + 30)
    return textwrap.fill(right, columns, initial_indent=left.ljust(width), subsequent_indent=" " * width) or left
