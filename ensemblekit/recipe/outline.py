"""A plan in words."""

from collections import Counter

from ensemblekit.contracts.component import Component
from ensemblekit.contracts.objectives import TaskLoss
from ensemblekit.contracts.plan import Plan
from ensemblekit.contracts.stages import EditStage, FitStage, GradientFreeStage, Phase, Stage
from ensemblekit.recipe.options import show_value, to_table

_WORK = {
    FitStage: "fitted on the held-out rows",
    EditStage: "changes the weights",
    GradientFreeStage: "each such model is fitted by its learner",
}


def outline(plan: Plan) -> list[str]:
    learners = Counter(_show(learner) for learner in plan.models)
    lines = [
        *(f"members: {count} x {learner}" for learner, count in learners.items()),
        f"outputs: {plan.coding.width} per member ({plan.coding.kind}), loss {_show(plan.loss)}",
        f"aggregator: {_show(plan.aggregator)}",
    ]
    if plan.folds:
        lines.append(f"folds: each model leaves one of {plan.folds} out")
    for stage in plan.stages:
        if not isinstance(stage, Stage):
            lines.append(f"{stage.name}: {_WORK[type(stage)]}")
            if isinstance(stage, EditStage) and stage.models_left:
                lines.append(f"  models left: {stage.models_left}")
            continue
        epochs = plan.epochs_of(stage)
        details = ["1 epoch" if epochs == 1 else f"{epochs} epochs", f"keeps {plan.keep_of(stage)}"]
        if plan.has_rows_per_model(stage):
            details.append("each member on its own rows")
        details += map(_show, stage.controllers)
        lines.append(f"{stage.name}: {', '.join(details)}")
        for phase in stage.phases:
            objectives = " + ".join(map(_show, phase.objectives))
            called = f"phase {phase.name}: " if len(stage.phases) > 1 else ""
            lines.append(f"  {called}{objectives} trains {_updated(phase)}")
            lines.append(f"    {_show(plan.optimizer_of(phase))}, {_show(plan.schedule_of(phase))}")
    return lines


def _updated(phase: Phase) -> str:
    if phase.update == "aggregator":
        return "the aggregator"
    members = "all members" if phase.members is None else f"members {list(phase.members)}"
    return f"{phase.draw} drawn from {members}" if phase.draw else members


def _show(part: Component) -> str:
    options = {key: value for key, value in to_table(part).items() if key != "name" and (key, value) != ("weight", 1)}
    options |= {key: float(f"{value:.6g}") for key, value in options.items() if isinstance(value, float)}
    name = "the loss" if isinstance(part, TaskLoss) else part.name
    listed = ", ".join(f"{key}={show_value(value)}" for key, value in options.items() if value not in (False, []))
    return f"{name}({listed})" if listed else name
