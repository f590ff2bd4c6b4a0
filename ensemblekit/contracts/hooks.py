"""The hooks that a plugin implements."""

from collections.abc import Callable
from pathlib import Path

import pluggy

from ensemblekit.contracts.component import Component

PROJECT = "ensemblekit"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

Register = Callable[..., None]


@hookspec
def register_components(register: Callable[[type[Component]], None]) -> None:
    """Call `register` with one or more component classes, of any kinds."""


@hookspec
def register_recipes(register: Callable[[Path], None]) -> None:
    """Call `register` with a folder. Each `.toml` file in it can then be run by name."""
