"""BatchEnsemble (Wen, Tran and Ba, 2020): members that share their weights, and differ by rank-one factors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ensemblekit import (
    DataInfo,
    Learner,
    MemberCount,
    Method,
    Phase,
    Plan,
    Setup,
    Stage,
    TaskLoss,
    Trunk,
    UsageError,
    component,
    evolve,
)
from ensemblekit_classic.trajectory import check_single_members

if TYPE_CHECKING:
    from torch import nn


@component
class BatchEnsemble(Method):
    """One model of several members. They share each linear layer and convolution, and scale its inputs and outputs.

    members: 4 by default.
    """

    name = "batch_ensemble"

    members: MemberCount | None = None

    def plan(self, setup: Setup) -> Plan:
        stage = Stage(name="train", phases=(Phase(objectives=(TaskLoss(),)),))
        if setup.trained_models:
            return setup.plan(len(setup.learners), [stage])
        if len(setup.learners) > 1:
            raise UsageError("its members share one network, so it takes one learner.")
        check_single_members(setup)
        learner = RankOne(learner=setup.learners[0], members=setup.count_members(self.members, 4))
        return evolve(setup, learners=(learner,)).plan(1, [stage])


@component
class RankOne(Learner):
    """Another learner's network as a BatchEnsemble. The method `batch_ensemble` makes one, and others can make several.

    learner: the network whose weights are shared.
    """

    name = "rank_one"
    several_inputs = own_precision = True

    learner: Learner
    members: MemberCount = 4

    @property
    def members_per_model(self) -> int:
        return self.members

    @property
    def trunk(self) -> Trunk | None:
        return self.learner.trunk

    def settle(self, data: DataInfo) -> Learner:
        return evolve(self, learner=self.learner.settle(data))

    def build(self, input_shape: Any, outputs: int) -> nn.Module:
        from ensemblekit_classic.rank_one import with_members

        if isinstance(input_shape, dict) and not self.learner.several_inputs:
            raise UsageError(f"the learner {self.learner.name} takes one input, and these rows have several.")
        if self.learner.tuning:
            raise UsageError("members' random factors would undo a pretrained network.")
        network = self.learner.build(input_shape, outputs)
        return with_members(network if self.learner.own_precision else network.float(), self.members)

    def start(self, member: nn.Module) -> None:
        self.learner.start(member.get_submodule("network"))
