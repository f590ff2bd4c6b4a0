import ast
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import ensemblekit
from ensemblekit import Learner, UsageError, component, hookimpl
from ensemblekit.recipe.discovery import add_plugin

ROOT = Path(__file__).parents[2]
PLUGINS = sorted(path.name for path in (ROOT / "plugins").glob("ensemblekit_*"))


@component
class Mine(Learner):
    name = "mine"

    def build(self, input_shape, outputs):
        raise NotImplementedError


def plugin(**hooks):
    namespace = type("Plugin", (), {name: staticmethod(hookimpl(hook)) for name, hook in hooks.items()})
    return lambda: namespace


def test_catalogs_share_nothing(catalog):
    catalog.register(Mine)
    assert catalog.of(Learner)["mine"] is Mine
    assert "mine" not in ensemblekit.discover().of(Learner)


def test_a_name_claimed_twice_names_both_plugins_and_stops_nothing_else(catalog):
    for name in ("first", "second"):
        add_plugin(catalog, name, plugin(register_components=lambda register: register(Mine)))
    with pytest.raises(UsageError, match="'first' and 'second' both have a learner called 'mine'"):
        catalog.of(Learner)["mine"]
    assert catalog.of(Learner)["mlp"].name == "mlp"


@pytest.mark.parametrize(
    ("load", "cause"),
    [
        (lambda: __import__("not_installed"), "No module named 'not_installed'"),
        (plugin(register_component=lambda register: None), "unknown hook 'register_component'"),
        (plugin(register_components=lambda registry: None), "registry"),
        (plugin(register_components=lambda register: register(SimpleNamespace)), "must be a subclass"),
        (plugin(register_components=lambda register: register(type("Bare", (Mine,), {}))), "needs the decorator"),
    ],
)
def test_a_broken_plugin_is_named_when_something_is_missing(catalog, load, cause):
    add_plugin(catalog, "faulty", load)
    assert catalog.of(Learner)["mlp"].name == "mlp"
    with pytest.raises(UsageError, match="The plugin 'faulty' did not load") as caught:
        catalog.of(Learner)["mine"]
    assert cause in str(caught.value)


def imports(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((alias.name, None) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((node.module, alias.name) for alias in node.names)


def test_the_core_imports_no_plugin():
    assert {module.partition(".")[0] for module, _ in imports(ROOT / "ensemblekit")}.isdisjoint(PLUGINS)


@pytest.mark.parametrize("package", PLUGINS)
def test_a_plugin_imports_only_public_names(package):
    ours = [(module, name) for module, name in imports(ROOT / "plugins" / package) if module.startswith("ensemblekit")]
    own = {package, "ensemblekit_tables"} if package == "ensemblekit_pretrained" else {package}  # It reads tables.
    outside = {(module, name) for module, name in ours if module.partition(".")[0] not in own}
    assert outside
    assert outside <= {("ensemblekit", name) for name in [None, *ensemblekit.__all__]}


def test_every_public_name_exists():
    assert all(getattr(ensemblekit, name) is not None for name in ensemblekit.__all__)


def test_help_and_list_import_no_torch():
    program = (
        "import sys; from ensemblekit.cli.main import main\n"
        "for words in ['--help'], ['run', '--help'], ['list'], ['list', 'recipes'], ['list', 'method', 'endc']:\n"
        "    main(words, standalone_mode=False)\n"
        "print({'torch', 'numba', 'matplotlib'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "fdl_resnet18" in printed
    assert printed.endswith("set()\n")
