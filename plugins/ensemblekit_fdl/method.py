"""FDL's two plans."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from ensemblekit import (
    Constant,
    EnsembleLoss,
    Index,
    MemberCount,
    Method,
    NonNegative,
    Phase,
    Plan,
    Positive,
    Setup,
    Sgd,
    Share,
    Stage,
    TaskLoss,
    component,
    evolve,
)
from ensemblekit_fdl.objectives import FeatureDifference, Similarity


@component
class Fdl(Method):
    """Members of one architecture, pushed apart in their features and held together in their losses, under a head.

    members: 2 by default.
    schedule: "paper" runs the published phases one after another on each batch; all but the first use SGD, whatever
        [train] names. "fused" takes the same steps in one forward and backward pass, and bounds the pull of both
        diversity losses.
    strength: multiplies the pull of the feature difference.
    pretrain_epochs: how many of train.epochs come first with the task loss alone. The last epoch is never one of them.
    layers: patterns of the layers to compare. By default every convolution, or every linear layer if there is none.
    difference_lr, difference_momentum: the optimizer of the feature difference; by default the authors' for ResNets.
    head_lr: the rate of the head's SGD.
    """

    name = "fdl"
    defaults: ClassVar[Mapping[str, Any]] = {
        "aggregator": {"name": "conv1x1"},
        "train": {"optimizer": {"name": "sgd", "lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 5e-4}},
    }

    members: MemberCount | None = None
    schedule: Literal["fused", "paper"] = "fused"
    strength: NonNegative = 1.0
    pretrain_epochs: Index = 1
    layers: tuple[str, ...] = ()
    difference_lr: Positive = 1e-4
    difference_momentum: Share = 0.85
    head_lr: Positive = 0.01

    def plan(self, setup: Setup) -> Plan:
        members = setup.count_members(self.members)
        task = Phase(name="task", objectives=(TaskLoss(),))
        phases = self._paper_phases(task, setup) if self.schedule == "paper" else [self._fused_phase(members, setup)]
        if setup.aggregator is not None and setup.aggregator.learned:
            phases.append(self._head_phase(setup))

        pretraining = min(self.pretrain_epochs, setup.train.epochs - 1)
        stages = [Stage(name="fdl", epochs=setup.train.epochs - pretraining, phases=tuple(phases))]
        if pretraining:
            steady = evolve(task, schedule=Constant())
            stages.insert(0, Stage(name="pretrain", epochs=pretraining, phases=(steady,), keep="last", diversity=False))
        return setup.plan(members, stages)

    def _paper_phases(self, task: Phase, setup: Setup) -> list[Phase]:
        main = setup.train.optimizer
        # An Adam of their own would stretch these losses' small steps to the length of the task's, and undo it.
        sgd = main if isinstance(main, Sgd) else Sgd(lr=main.lr, momentum=0.9, nesterov=True)
        momentum = self.difference_momentum
        slow = evolve(sgd, lr=self.difference_lr, momentum=momentum, nesterov=sgd.nesterov and momentum > 0)
        difference = FeatureDifference(weight=self.strength, layers=self.layers, bounded=False)
        return [
            task,
            Phase(name="similarity", objectives=(Similarity(bounded=False),), draw=2, optimizer=sgd),
            Phase(name="difference", objectives=(difference,), optimizer=slow, schedule=Constant()),
        ]

    def _fused_phase(self, members: int, setup: Setup) -> Phase:
        """Eq. 8. Under momentum m, a steady gradient g moves a weight by lr * g / (1 - m) a step, whence the pace."""
        main = setup.train.optimizer
        pace = self.difference_lr
        if isinstance(main, Sgd):  # Adam's steps are as long as its rate, whatever its momentum.
            pace *= (1 - main.momentum) / (1 - self.difference_momentum)
        difference = FeatureDifference(weight=self.strength, layers=self.layers, pace=pace)
        # The paper's similarity step decays the weights of its pair a second time, and its third step once more.
        decay = main.weight_decay * (1 + 2 / members + pace / main.lr)
        return Phase(
            name="fused",
            objectives=(TaskLoss(), Similarity(), difference),
            optimizer=evolve(main, weight_decay=decay),
        )

    def _head_phase(self, setup: Setup) -> Phase:
        return Phase(
            name="head",
            objectives=(EnsembleLoss(),),
            update="aggregator",
            optimizer=Sgd(
                lr=self.head_lr, momentum=0.9, nesterov=True, weight_decay=setup.train.optimizer.weight_decay
            ),
            # At a constant rate the head ends wherever its last few batches left it, often below the plain mean.
            schedule=Constant() if self.schedule == "paper" else None,
            reuse_outputs=self.schedule == "fused",
        )
