"""Libraries that only some users need."""

import importlib.util

from ensemblekit.contracts.errors import UsageError


def require(extra: str, *modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise UsageError(f'this needs {module}. In ensemblekit\'s source folder, run: pip install ".[{extra}]"')
