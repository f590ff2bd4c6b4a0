"""From a recipe to its finished plan: the method's stages, and what the rest of the recipe adds to any method."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ensemblekit.components.base import evolve
from ensemblekit.components.kinds import Diversity, Objective
from ensemblekit.errors import UsageError
from ensemblekit.objectives.components import EnsembleLoss, TaskLoss, default_loss
from ensemblekit.plan.checks import find_mistakes
from ensemblekit.plan.optimizers import Adam
from ensemblekit.plan.plan import AnyStage, FitStage, Phase, Plan, Setup, Stage
from ensemblekit.plan.schedules import Cosine
from ensemblekit.recipe.parser import Mistake, report

if TYPE_CHECKING:
    from torch import Tensor

    from ensemblekit.ensemble.model import Ensemble
    from ensemblekit.recipe.schema import Recipe
    from ensemblekit.task import DataInfo


def make_plan(recipe: Recipe, data: DataInfo, source: str = "the recipe") -> Plan:
    """Raises a UsageError that lists every part that does not fit the others."""
    matrix = recipe.decomposition.build(data.task.scores)
    if matrix is not None and data.task.kind == "regression":
        raise report(source, [Mistake(("decomposition",), "it divides classes, and this task is regression.")])
    setup = Setup(
        data=data,
        learners=recipe.learner,
        matrix=matrix,
        aggregator=recipe.aggregator,
        loss=recipe.train.loss or default_loss(data.task),
        train=recipe.train,
    )
    try:
        plan = recipe.method.plan(setup)
    except UsageError as error:
        raise report(source, [Mistake(("method",), str(error))]) from None

    stages = [
        _finish_stage(stage, number, recipe.diversity) if isinstance(stage, Stage) else stage
        for number, stage in enumerate(plan.stages, 1)
    ]
    plan = evolve(plan, stages=(*_with_fine_tuning(plan, stages), *_closing_stages(plan)))
    if mistakes := find_mistakes(plan):
        raise report(source, mistakes)
    return plan


def _finish_stage(stage: Stage, number: int, diversity: tuple[Diversity, ...]) -> Stage:
    """Names what has no name, and adds the diversity losses to the first phase that updates members."""
    phases = []
    for phase in stage.phases:
        objectives: tuple[Objective, ...]
        if phase.update == "members":
            objectives, diversity = (*phase.objectives, *diversity), ()
        else:
            objectives = tuple(EnsembleLoss(weight=o.weight) if type(o) is TaskLoss else o for o in phase.objectives)
        name = phase.name or " + ".join(objective.name for objective in objectives)
        phases.append(evolve(phase, name=name, objectives=objectives))
    return evolve(stage, name=stage.name or f"stage {number}", phases=tuple(phases))


def _with_fine_tuning(plan: Plan, stages: list[AnyStage]) -> list[AnyStage]:
    """Pretrained members first train their new classifiers alone, and their backbones then train more slowly."""
    tunings = {member: tuning for member, learner in enumerate(plan.members) if (tuning := learner.tuning)}
    if not tunings:
        return stages
    slowest = min(tuning.backbone_rate for tuning in tunings.values())

    def slowed(phase: Phase) -> Phase:
        takes_part = phase.update == "members" and tunings.keys() & set(phase.candidates(len(plan.members)))
        return evolve(phase, rates={"backbone.*": slowest}) if takes_part and not phase.rates else phase

    stages = [evolve(s, phases=tuple(map(slowed, s.phases))) if isinstance(s, Stage) else s for s in stages]
    if epochs := max(tuning.head_epochs for tuning in tunings.values()):
        head = Phase(name="classifier", objectives=(TaskLoss(),), members=tuple(tunings), rates={"backbone.*": 0})
        stages.insert(0, Stage(name="classifier", epochs=epochs, phases=(head,), keep="last"))
    return stages


def _closing_stages(plan: Plan) -> list[AnyStage]:
    stages: list[AnyStage] = []
    updates = {phase.update for stage in plan.stages if isinstance(stage, Stage) for phase in stage.phases}
    if plan.aggregator.learned and "aggregator" not in updates:
        head = Phase(
            name="head", objectives=(EnsembleLoss(),), update="aggregator", optimizer=Adam(), schedule=Cosine()
        )
        stages.append(Stage(name="aggregator", epochs=1, phases=(head,)))
    if plan.aggregator.fitted:
        stages.append(FitStage(name=f"fit {plan.aggregator.name}", fit=_fit_aggregator))
    if plan.train.calibrate and plan.coding.kind != "values":
        stages.append(FitStage(name="calibrate", fit=_calibrate))
    return stages


def _fit_aggregator(ensemble: Ensemble, outputs: Tensor, targets: Tensor) -> None:
    ensemble.aggregator.fit(outputs, targets)  # type: ignore[operator]


def _calibrate(ensemble: Ensemble, outputs: Tensor, targets: Tensor) -> None:
    ensemble.calibrate(outputs, targets)
