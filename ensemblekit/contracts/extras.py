"""Libraries that only some users need."""

import importlib.util
import sys

from ensemblekit.contracts.errors import UsageError


def require(extra: str, *modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            # This Python's own pip finds ensemblekit installed, and fetches only what the extra adds.
            raise UsageError(f'this needs {module}. Run: {sys.executable} -m pip install "ensemblekit[{extra}]"')
