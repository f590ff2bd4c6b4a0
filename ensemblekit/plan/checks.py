"""Parts of a plan that do not fit together."""

from collections.abc import Iterator

from ensemblekit.components.kinds import Diversity
from ensemblekit.objectives.components import EnsembleLoss
from ensemblekit.plan.plan import Phase, Plan, Stage
from ensemblekit.recipe.parser import Mistake

_OUTPUTS = {"logits": "class logits", "binary": "the binary scores of a decomposition", "values": "regression values"}


def find_mistakes(plan: Plan) -> list[Mistake]:
    mistakes = []
    if reason := plan.aggregator.refuses(plan.coding):
        mistakes.append(Mistake(("aggregator",), f"{plan.aggregator.name} {reason}."))
    if plan.coding.kind not in plan.loss.serves:
        mistakes.append(Mistake(("train", "loss"), f"{plan.loss.name} is not for {_OUTPUTS[plan.coding.kind]}."))
    stages = [stage for stage in plan.stages if isinstance(stage, Stage)]
    trains = any(phase.update == "members" for stage in stages for phase in stage.phases)
    if not trains and not all(learner.trained for learner in plan.members):
        mistakes.append(Mistake(("method",), "no phase trains the members."))
    for stage in stages:
        for before, phase in zip((None, *stage.phases), stage.phases, strict=False):
            place = f"stage {stage.name!r}, phase {phase.name!r}"
            mistakes += [Mistake(("method",), f"{place}: {r}.") for r in _phase_faults(plan, stage, phase, before)]
    return mistakes


def _phase_faults(plan: Plan, stage: Stage, phase: Phase, before: Phase | None) -> Iterator[str]:
    total = len(plan.members)
    candidates = phase.candidates(total)
    taking_part = phase.draw or len(candidates)
    if max(candidates) >= total:
        yield f"there is no member {max(candidates)}; the {total} members count from 0"
    if taking_part > len(candidates):
        yield f"it draws {taking_part} of only {len(candidates)} members"
    if phase.update == "aggregator" and not plan.aggregator.learned:
        yield f"it updates the aggregator, but {plan.aggregator.name} has no parameters; conv1x1 has"
    if phase.reuse_outputs and (before is None or before.members or before.draw):
        yield "it reuses outputs, so the phase before it must run all members"
    for objective in phase.objectives:
        if reason := objective.refuses(plan.coding):
            yield f"{objective.name} {reason}"
        if not objective.separable and plan.has_rows_per_member(stage):
            yield f"{objective.name} needs members to see the same rows, and here each has its own"
        if isinstance(objective, Diversity) and taking_part < 2:
            yield f"{objective.name} compares members, and only one trains here"
        if isinstance(objective, Diversity) and phase.update == "aggregator":
            yield f"{objective.name} does not depend on the aggregator"
        if isinstance(objective, EnsembleLoss) and taking_part < total:
            yield f"{objective.name} needs all members"
