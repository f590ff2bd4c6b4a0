"""The method whose plan is written in the recipe."""

from ensemblekit import MemberCount, Method, Phase, Plan, Setup, Stage, TaskLoss, component
from ensemblekit.builtin.aggregators import Conv1x1


@component
class Custom(Method):
    """Stages and phases spelled out in the recipe. With none, members train independently.

    members: 2 by default, or as many as the decomposition makes.
    """

    name = "custom"

    members: MemberCount | None = None
    stages: tuple[Stage, ...] = (Stage(phases=(Phase(objectives=(TaskLoss(),)),)),)

    def plan(self, setup: Setup) -> Plan:
        trains_head = any(phase.update == "aggregator" for stage in self.stages for phase in stage.phases)
        return setup.plan(setup.count_members(self.members), self.stages, Conv1x1() if trains_head else None)
