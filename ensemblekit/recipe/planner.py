"""From a recipe to its finished plan: the method's stages, and what the rest of the recipe adds to any method."""

import math
from functools import partial
from typing import Any

from ensemblekit.contracts.aggregator import Aggregator
from ensemblekit.contracts.coding import DataInfo, Matrix
from ensemblekit.contracts.component import evolve
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.loss import Loss
from ensemblekit.contracts.metric import Metric
from ensemblekit.contracts.objectives import Diversity, EnsembleLoss, Objective, TaskLoss
from ensemblekit.contracts.optimizers import Adam
from ensemblekit.contracts.plan import Plan, Setup
from ensemblekit.contracts.schedules import Cosine
from ensemblekit.contracts.stages import AnyStage, FitStage, GradientFreeStage, Phase, Stage
from ensemblekit.contracts.tasks.base import Task
from ensemblekit.contracts.train import Train
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.parser import Mistake, mistakes_error
from ensemblekit.recipe.plan_checks import find_mistakes
from ensemblekit.recipe.schema import Recipe


def make_plan(
    recipe: Recipe, data: DataInfo, catalog: Catalog, source: str, *, weighted: bool = False, further: bool = False
) -> Plan:
    """Raises a UsageError that lists every part that does not fit the others.

    weighted: rows or classes have weights.
    further: the learners are those of a trained ensemble's models.
    """
    task = data.task
    matrix = recipe.decomposition.build(task.scores)
    if matrix is not None and not task.exclusive:
        raise mistakes_error(source, [Mistake(("decomposition",), f"it divides classes, and the target is {task}.")])
    setup = Setup(
        data=data,
        learners=recipe.learner if further else tuple(learner.settle(data) for learner in recipe.learner),
        matrix=matrix,
        aggregator=recipe.aggregator,
        plain_aggregator=catalog.of(Aggregator)[plain_aggregator_name(task, matrix)](),
        loss=recipe.train.loss or catalog.of(Loss)[task.default_loss](),
        train=_for_rows(recipe.train, data.rows),
        trained_models=further,
    )
    try:
        plan = recipe.method.plan(setup)
    except UsageError as error:
        raise mistakes_error(source, [Mistake(("method",), str(error))]) from None

    stages = [
        _finish_stage(plan, stage, number, recipe.diversity) if isinstance(stage, Stage) else stage
        for number, stage in enumerate(plan.stages, 1)
    ]
    stages = _with_fine_tuning(plan, _with_gradient_free_models(plan, stages), further)
    plan = evolve(plan, stages=(*stages, *closing_stages(plan)))
    if mistakes := find_mistakes(plan, weighted=weighted):
        raise mistakes_error(source, mistakes)
    return plan


def plain_aggregator_name(task: Task, matrix: Matrix | None) -> str:
    return task.default_aggregator if matrix is None else "largest_score"


def _for_rows(train: Train, rows: int) -> Train:
    if not 0 < rows < train.enough_rows:
        return train
    return evolve(train, epochs=round(train.epochs * math.sqrt(train.enough_rows / rows)))


def _finish_stage(plan: Plan, stage: Stage, number: int, diversity: tuple[Diversity, ...]) -> Stage:
    """Names what has no name, and adds the recipe's diversity losses and controllers."""
    phases, controllers = [], []
    diversity = diversity if stage.diversity else ()
    for phase in stage.phases:
        objectives: tuple[Objective, ...]
        if phase.update == "members":
            objectives, diversity = (*phase.objectives, *diversity), ()
            controllers += [*plan.train.controllers, plan.schedule_of(phase).controller]
        else:
            objectives = tuple(EnsembleLoss(weight=o.weight) if type(o) is TaskLoss else o for o in phase.objectives)
        name = phase.name or " + ".join(objective.name for objective in objectives)
        phases.append(evolve(phase, name=name, objectives=objectives))
    joined = list(stage.controllers)
    for controller in controllers:
        if controller is not None and controller not in joined:
            joined.append(controller)
    return evolve(stage, name=stage.name or f"stage {number}", phases=tuple(phases), controllers=tuple(joined))


def _with_gradient_free_models(plan: Plan, stages: list[AnyStage]) -> list[AnyStage]:
    """They are fitted first, and take no part in phases that update members."""
    free = tuple(model for model, learner in enumerate(plan.models) if learner.gradient_free)
    if not free:
        return stages
    idle = set(plan.members_of(free))
    rows = next((stage.rows for stage in stages if isinstance(stage, Stage)), "all")
    changed: list[AnyStage] = [GradientFreeStage(name="fit without gradients", models=free, rows=rows)]
    for stage in stages:
        if not isinstance(stage, Stage):
            changed.append(stage)
            continue
        phases = []
        for phase in stage.phases:
            members = tuple(member for member in phase.candidates(plan.coding.members) if member not in idle)
            if phase.update == "aggregator":
                phases.append(phase)
            elif members:
                phases.append(evolve(phase, members=members))
        if phases:
            changed.append(evolve(stage, phases=tuple(phases)))
    return changed


def _with_fine_tuning(plan: Plan, stages: list[AnyStage], further: bool) -> list[AnyStage]:
    """Pretrained models first train their new classifiers alone, and their backbones then train more slowly."""
    tunings = {model: tuning for model, learner in enumerate(plan.models) if (tuning := learner.tuning)}
    if not tunings:
        return stages
    slowest = min(tuning.backbone_rate for tuning in tunings.values())

    def slowed(phase: Phase) -> Phase:
        takes_part = phase.update == "members" and tunings.keys() & set(plan.models_in(phase))
        return (
            evolve(phase, rates={"backbone.*": slowest}) if takes_part and slowest != 1 and not phase.rates else phase
        )

    stages = [evolve(s, phases=tuple(map(slowed, s.phases))) if isinstance(s, Stage) else s for s in stages]
    epochs = max(tuning.head_epochs for tuning in tunings.values())
    if epochs and not further:
        members = plan.members_of(tunings)
        head = Phase(name="classifier", objectives=(TaskLoss(),), members=members, rates={"backbone.*": 0})
        stages.insert(0, Stage(name="classifier", epochs=epochs, phases=(head,), keep="last"))
    return stages


def closing_stages(plan: Plan) -> list[AnyStage]:
    stages: list[AnyStage] = []
    aggregator, metric = plan.aggregator, plan.train.metric
    updates = {phase.update for stage in plan.gradient_stages for phase in stage.phases}
    if aggregator.learned and "aggregator" not in updates:
        head = Phase(
            name="head", objectives=(EnsembleLoss(),), update="aggregator", optimizer=Adam(), schedule=Cosine()
        )
        stages.append(Stage(name="aggregator", epochs=1, phases=(head,)))
    fitting = partial(FitStage, takes_criterion=True, changes_members=False)
    if aggregator.fitted:
        name = f"fit {aggregator.name}"
        stages.append(fitting(name=name, fit=_fit_aggregator, takes_criterion=aggregator.takes_criterion))
    if plan.train.calibrate and plan.coding.task.calibrates and not (plan.train.loss and plan.train.loss.tilts):
        stages.append(fitting(name="calibrate", fit=_calibrate))
    if metric and metric.moves_thresholds:
        stages.append(fitting(name="choose thresholds", fit=partial(_fit_thresholds, metric)))
    return stages


def _fit_aggregator(ensemble: Any, *held_out: Any) -> None:
    ensemble.aggregator.fit(*held_out)


def _calibrate(ensemble: Any, outputs: Any, targets: Any, criterion: Any) -> None:
    ensemble.calibrate(outputs, targets, criterion.weights)


def _fit_thresholds(metric: Metric, ensemble: Any, outputs: Any, targets: Any, criterion: Any) -> None:
    ensemble.fit_thresholds(metric, outputs, targets, criterion.weights)
