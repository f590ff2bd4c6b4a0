"""Joining earlier runs, as a recipe asks for it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from ensemblekit.components.base import component
from ensemblekit.components.kinds import Learner, Method
from ensemblekit.errors import UsageError
from ensemblekit.recipe.options import UNSAVED

if TYPE_CHECKING:
    from torch import nn

    from ensemblekit.plan.plan import Plan, Setup


@component
class EarlierRun(Learner):
    """A finished run's whole ensemble as one member, with its own preprocessing. It is for the method `combine`.

    path: the run's folder.
    """

    name = "run"
    trained = True

    path: Path
    loaded: Any = attrs.field(default=None, eq=False, repr=False, metadata=UNSAVED)

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        raise UsageError("an earlier run can only be joined with other earlier runs, by the method combine.")


@component
class Combine(Method):
    """Joins trained members, one for each learner, and fits only the aggregator."""

    name = "combine"

    def plan(self, setup: Setup) -> Plan:
        return setup.plan(len(setup.learners), [])
