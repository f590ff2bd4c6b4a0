"""ENDC, from Tinghao Xie's "Ensemble of Narrow DNN Chains" (github.com/vtu81/ENDC)."""

from ensemblekit import Register, hookimpl
from ensemblekit_endc.controllers import RestartDead, StopStalled
from ensemblekit_endc.figures import OutputHistograms, RocCurves
from ensemblekit_endc.learner import ChainLearner
from ensemblekit_endc.loss import ChainLoss
from ensemblekit_endc.method import Endc

__all__ = ["ChainLearner", "ChainLoss", "Endc", "RestartDead", "StopStalled"]


@hookimpl
def register_components(register: Register) -> None:
    register(Endc, ChainLearner, ChainLoss, RestartDead, StopStalled, OutputHistograms, RocCurves)
