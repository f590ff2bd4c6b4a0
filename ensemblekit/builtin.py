"""The core's own components, registered as any plugin's are."""

from pathlib import Path

import ensemblekit_recipes

from ensemblekit.aggregators.components import AGGREGATORS
from ensemblekit.components.hooks import Register, hookimpl
from ensemblekit.data.sources import SOURCES
from ensemblekit.decompositions.components import DECOMPOSITIONS
from ensemblekit.evaluation.metrics import METRICS
from ensemblekit.learners.components import LEARNERS
from ensemblekit.learners.torchvision_components import TORCHVISION_LEARNERS
from ensemblekit.objectives.components import LOSSES, OBJECTIVES
from ensemblekit.plan.custom import Custom
from ensemblekit.plan.optimizers import OPTIMIZERS
from ensemblekit.plan.schedules import SCHEDULES


@hookimpl
def register_components(register: Register) -> None:
    register(Custom, *SOURCES, *LEARNERS, *TORCHVISION_LEARNERS, *DECOMPOSITIONS, *AGGREGATORS)
    register(*OBJECTIVES, *LOSSES, *METRICS, *OPTIMIZERS, *SCHEDULES)


@hookimpl
def register_recipes(register: Register) -> None:
    register(Path(ensemblekit_recipes.__file__).parent)
