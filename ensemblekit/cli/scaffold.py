"""What `ensemblekit new-plugin` writes."""

import importlib.util
import keyword
import re
from pathlib import Path
from string import Template

from ensemblekit.contracts.errors import UsageError
from ensemblekit.recipe.catalog import Catalog

_FILES = {
    "pyproject.txt": "pyproject.toml",
    "package.txt": "src/$package/__init__.py",
    "recipe.txt": "src/$package/$package.toml",
    "test.txt": "tests/test_$package.py",
}


def write_plugin(name: str, catalog: Catalog) -> str:
    """Makes the folder ./NAME, and gives the name of the package, its diversity loss and its recipe."""
    package = name.replace("-", "_").lower()
    if not re.fullmatch(r"[a-z]([a-z0-9_]*[a-z0-9])?", package) or keyword.iskeyword(package):
        raise UsageError(f"found {name!r}. Allowed: a Python name of letters, digits, - and _, such as my-plugin.")
    if Path(name).exists():
        raise UsageError(f"{name} exists already.")
    if importlib.util.find_spec(package) or package in (*catalog.recipes, *catalog.registries["objective"]):
        raise UsageError(f"a module, recipe or loss is already called {package}; choose another name.")
    for template, place in _FILES.items():
        text = (Path(__file__).parent / "template" / template).read_text(encoding="utf-8")
        path = Path(name, Template(place).substitute(package=package))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(text).substitute(name=name, package=package), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"{path} was not written: {error.strerror}.") from None
    return package
