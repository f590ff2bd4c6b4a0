"""Tables, from files and data frames: reading, networks, boosted trees, and their pictures in the report."""

from ensemblekit import Register, hookimpl
from ensemblekit_tables.learners import LightGbm, TableMlp, TabM
from ensemblekit_tables.method import Portfolio
from ensemblekit_tables.plots import PrecisionRecall, Residuals, Roc
from ensemblekit_tables.source import TableSource


@hookimpl
def register_components(register: Register) -> None:
    register(TableSource, TableMlp, TabM, LightGbm, Portfolio, Roc, PrecisionRecall, Residuals)
