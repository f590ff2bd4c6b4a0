"""ENDC's plan."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ensemblekit import (
    AdamW,
    Controller,
    Count,
    EnsembleLoss,
    Index,
    Method,
    Optimizer,
    Phase,
    Plan,
    Ramp,
    Setup,
    Share,
    Stage,
    TaskLoss,
    UsageError,
    component,
    evolve,
)
from ensemblekit_endc.controllers import RestartDead, StopStalled
from ensemblekit_endc.learner import ChainLearner, SharedChainsLearner

_LEAKY_SHARE = 0.3


@component
class Endc(Method):
    """An ensemble of narrow chains. Each learns one binary question by Eq. 1, and the largest output wins.

    leak: the slope of the chains' ReLUs below zero at the start. It falls to 0 over the first 30% of the steps.
    restart: give a chain that has stopped learning new weights. Chains that share a layer get none.
    patience: stop a chain whose validation loss has not improved for this many epochs.
    joint_epochs: further epochs of cross-entropy across all chains, which the paper does not have. The best of them is
        kept, unless train.keep is "last".
    joint_optimizer: the optimizer of those epochs.
    """

    name = "endc"
    defaults: ClassVar[Mapping[str, Any]] = {
        "decomposition": {"name": "one_vs_all"},
        "aggregator": {"name": "largest_score"},
        "train": {
            "epochs": 20,
            "batch_size": 64,
            "loss": {"name": "endc"},
            "optimizer": {"name": "adam", "lr": 0.015, "beta2": 0.99},
            "schedule": {"name": "cosine", "warmup": 0.1},
            "keep": "best_per_member",
        },
    }

    leak: Share = 0.1
    restart: bool = True
    patience: Count | None = None
    joint_epochs: Index = 0
    joint_optimizer: Optimizer = AdamW(lr=0.02, beta2=0.99, weight_decay=0.02)

    def plan(self, setup: Setup) -> Plan:
        if setup.matrix is None:
            raise UsageError("endc needs a decomposition: one_vs_all, one_vs_one or output_codes.")
        if setup.train.batch_size < 2:
            raise UsageError("endc compares rows within a batch, so train.batch_size must be at least 2.")
        models, first = len(setup.matrix), setup.learners[0]
        if shared := isinstance(first, SharedChainsLearner):
            if len(setup.learners) > 1 or self.patience:
                raise UsageError("shared_chains is one model of all chains, so it takes no other learner or patience.")
            setup, models = evolve(setup, learners=(evolve(first, members=models),)), 1
        all_chains = shared or all(isinstance(learner, ChainLearner) for learner in setup.learners)
        alone = Phase(
            objectives=(TaskLoss(),),
            unit_gradient=True,
            values={"leak": Ramp(start=self.leak, end=0.0, until=_LEAKY_SHARE)} if all_chains else {},
        )
        controllers: list[Controller] = [RestartDead()] if self.restart and not shared else []
        if self.patience:
            controllers.append(StopStalled(patience=self.patience))
        stages = [Stage(name="chains", phases=(alone,), controllers=tuple(controllers))]
        if self.joint_epochs:
            # No unit gradients here: they would unbalance the chains' pulls, and all outputs would drift off together.
            # Chains that share a layer cannot be restarted, so they leak again, to let dead ones recover.
            leak = Ramp(start=self.leak if shared else 0.0, end=0.0, until=_LEAKY_SHARE)
            together = Phase(
                objectives=(EnsembleLoss(),),
                optimizer=self.joint_optimizer,
                values={"leak": leak} if all_chains else {},
            )
            joint = Stage(name="joint", epochs=self.joint_epochs, phases=(together,))
            stages.append(joint if setup.train.keep == "last" else evolve(joint, keep="best"))
        return setup.plan(models, stages)
