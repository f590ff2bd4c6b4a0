"""Deciding, once a plan says how many models each of a caller's modules makes, what those start with."""

from collections import Counter

import torch
from torch import nn

from ensemblekit.contracts.component import Component, evolve
from ensemblekit.contracts.inputs import Shape
from ensemblekit.contracts.plan import Plan
from ensemblekit.contracts.seeds import seeded
from ensemblekit.model.own_modules.first_weights import choose_weights
from ensemblekit.model.own_modules.learner import OwnModule
from ensemblekit.model.own_modules.making import call_source
from ensemblekit.recipe.options import change_components, components_in


def with_first_weights(plan: Plan, input_shape: Shape) -> tuple[Plan, list[str]]:
    """Also gives notes on what was decided."""
    copies = Counter(id(own.source) for own in components_in(plan.models, OwnModule))
    notes: list[str] = []

    def decide(part: Component) -> Component:
        if not isinstance(part, OwnModule) or part.weights != "auto":
            return part
        with seeded("probe"):
            first, second = (call_source(part.source, input_shape, plan.coding.width) for _ in range(2))
        with torch.no_grad():
            weights, own_notes = choose_weights(first, second, copies[id(part.source)])
        notes.extend(own_notes)
        if weights == "own" and first is second and not _gives(first, part.exclusive, plan.coding.width):
            weights = "backbone"
        return evolve(part, weights=weights)

    if not copies:
        return plan, []
    distinct = {id(learner): learner for learner in plan.models}
    decided = {key: change_components(learner, decide) for key, learner in distinct.items()}
    return evolve(plan, models=tuple(decided[id(learner)] for learner in plan.models)), list(dict.fromkeys(notes))


def _gives(module: nn.Module, exclusive: bool, outputs: int) -> bool:
    """Whether a trained module's last linear layer is one for this target."""
    linear = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    widths = (outputs, 1) if exclusive and outputs == 2 else (outputs,)
    return not linear or linear[-1].out_features in widths
