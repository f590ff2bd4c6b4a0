"""Monte Carlo dropout."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ensemblekit import EditStage, MemberCount, Method, Phase, Plan, Setup, Stage, TaskLoss, component
from ensemblekit_classic.trajectory import check_one_network

if TYPE_CHECKING:
    from ensemblekit import Ensemble


@component
class McDropout(Method):
    """One network trained with dropout. Each member is that network under one lasting draw of its dropout masks.

    It draws the masks of `nn.Dropout` layers that feed a linear layer; any others stay off in prediction.
    """

    name = "mc_dropout"

    members: MemberCount = 10

    def plan(self, setup: Setup) -> Plan:
        check_one_network(setup, least_epochs=1)
        train = Stage(name="train", phases=(Phase(objectives=(TaskLoss(),), members=(0,)),))
        return setup.plan(self.members, [train, EditStage(name="draw masks", edit=_draw_masks)])


def _draw_masks(ensemble: Ensemble) -> None:
    from ensemblekit_classic.masks import thin_copies

    thin_copies(list(ensemble.models), ensemble.model_inputs(ensemble.preprocessing.example()))
