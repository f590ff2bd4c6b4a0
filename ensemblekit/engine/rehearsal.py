"""Trying every stage on a made-up batch, so that a late stage's fault shows before the first epoch."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ensemblekit.engine.devices import training_on
from ensemblekit.engine.phase import PhaseRun
from ensemblekit.engine.team import Team
from ensemblekit.engine.world import World
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.objectives.step import Batch
from ensemblekit.plan.plan import EditStage, Plan, Stage
from ensemblekit.recipe.parser import Mistake, report
from ensemblekit.recipe.schema import Train


def rehearse(ensemble: Ensemble, plan: Plan, source: str) -> None:
    inputs = ensemble.preprocessing(ensemble.preprocessing.example())[None]
    batch = Batch(inputs, torch.zeros(inputs.shape[:2], dtype=torch.long if ensemble.classes else torch.float32))
    mistakes = []

    @contextmanager
    def trying(place: str) -> Iterator[None]:
        try:
            with training_on(ensemble.device):
                yield
        except UsageError as error:
            mistakes.append(Mistake(("method",), f"{place}: {error}"))

    for stage in plan.stages:
        if isinstance(stage, EditStage):
            with trying(f"stage {stage.name!r}"), torch.no_grad():
                stage.edit(copy.deepcopy(ensemble))
        elif isinstance(stage, Stage):
            team = Team(ensemble, stage, World(), Train(stack=False))
            for phase in stage.phases:
                with trying(f"stage {stage.name!r}, phase {phase.name!r}"):
                    PhaseRun(phase, plan, ensemble, team, seed=0).rehearse(batch)
    if mistakes:
        raise report(source, mistakes)
