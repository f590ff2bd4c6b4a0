"""Tables, from files and data frames."""

from ensemblekit import Register, hookimpl
from ensemblekit_tables.source import Table


@hookimpl
def register_components(register: Register) -> None:
    register(Table)
