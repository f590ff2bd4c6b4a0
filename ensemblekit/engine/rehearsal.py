"""Trying every phase on a made-up batch, so that a late stage's fault shows before the first epoch."""

import torch

from ensemblekit.engine.devices import training_on
from ensemblekit.engine.phase import PhaseRun
from ensemblekit.engine.team import Team
from ensemblekit.engine.world import World
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.objectives.step import Batch
from ensemblekit.plan.plan import Plan, Stage
from ensemblekit.recipe.parser import Mistake, report


def rehearse(ensemble: Ensemble, plan: Plan, source: str) -> None:
    inputs = ensemble.preprocessing(ensemble.preprocessing.example())[None]
    batch = Batch(inputs, torch.zeros(inputs.shape[:2], dtype=torch.long if ensemble.classes else torch.float32))
    mistakes = []
    for stage in plan.stages:
        if not isinstance(stage, Stage):
            continue
        team = Team(ensemble, stage, World(), stack=False, compile=False)
        for phase in stage.phases:
            try:
                with training_on(ensemble.device):
                    PhaseRun(phase, plan, ensemble, team, seed=0).rehearse(batch)
            except UsageError as error:
                mistakes.append(Mistake(("method",), f"stage {stage.name!r}, phase {phase.name!r}: {error}"))
    if mistakes:
        raise report(source, mistakes)
