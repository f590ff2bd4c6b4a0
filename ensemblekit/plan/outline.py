"""A plan in words."""

from collections import Counter

from ensemblekit.components.base import Component
from ensemblekit.plan.plan import FitStage, Phase, Plan, Stage
from ensemblekit.recipe.options import show_value, to_table


def outline(plan: Plan) -> list[str]:
    learners = Counter(_show(learner) for learner in plan.members)
    lines = [
        f"members: {', '.join(f'{count} x {learner}' for learner, count in learners.items())}",
        f"outputs: {plan.coding.width} per member ({plan.coding.kind}), loss {_show(plan.loss)}",
        f"aggregator: {_show(plan.aggregator)}",
    ]
    for stage in plan.stages:
        if not isinstance(stage, Stage):
            work = "fitted on the validation rows" if isinstance(stage, FitStage) else "changes the weights"
            lines.append(f"{stage.name}: {work}")
            continue
        epochs = plan.epochs_of(stage)
        details = [f"{epochs} epoch{'s' * (epochs != 1)}", f"keeps {stage.keep or plan.train.keep}"]
        details += ["rows per member"] * plan.has_rows_per_member(stage) + [_show(c) for c in stage.controllers]
        lines.append(f"{stage.name}: {', '.join(details)}")
        for phase in stage.phases:
            objectives = " + ".join(map(_show, phase.objectives))
            lines.append(f"  phase {phase.name}: {objectives} -> {_updated(phase)}")
            lines.append(f"    {_show(plan.optimizer_of(phase))}, {_show(plan.schedule_of(phase))}")
    return lines


def _updated(phase: Phase) -> str:
    if phase.update == "aggregator":
        return "the aggregator"
    members = "all members" if phase.members is None else f"members {list(phase.members)}"
    return f"{phase.draw} drawn from {members}" if phase.draw else members


def _show(part: Component) -> str:
    options = {key: value for key, value in to_table(part).items() if key != "name" and (key, value) != ("weight", 1)}
    listed = ", ".join(f"{key}={show_value(value)}" for key, value in options.items() if value not in (False, []))
    return f"{part.name}({listed})" if listed else part.name
