"""The core's own components, registered as any plugin's are."""

from pathlib import Path

import ensemblekit_recipes

from ensemblekit.aggregators.components import AGGREGATORS
from ensemblekit.components.hooks import Register, hookimpl
from ensemblekit.data.sources import SOURCES
from ensemblekit.decompositions.components import DECOMPOSITIONS
from ensemblekit.evaluation.metrics import METRICS
from ensemblekit.learners.components import LEARNERS
from ensemblekit.learners.earlier_runs import Combine, EarlierRun
from ensemblekit.learners.library_components import LIBRARY_LEARNERS
from ensemblekit.objectives.components import LOSSES, OBJECTIVES
from ensemblekit.plan.custom import Custom
from ensemblekit.plan.optimizers import OPTIMIZERS
from ensemblekit.plan.schedules import SCHEDULES
from ensemblekit.reporting.figures import FIGURES


@hookimpl
def register_components(register: Register) -> None:
    register(Custom, Combine, EarlierRun, *SOURCES, *LEARNERS, *LIBRARY_LEARNERS, *DECOMPOSITIONS, *AGGREGATORS)
    register(*OBJECTIVES, *LOSSES, *METRICS, *OPTIMIZERS, *SCHEDULES, *FIGURES)


@hookimpl
def register_recipes(register: Register) -> None:
    register(Path(ensemblekit_recipes.__file__).parent)
