"""ENDC, from Tinghao Xie's "Ensemble of Narrow DNN Chains" (github.com/vtu81/ENDC)."""

from ensemblekit import Register, hookimpl
from ensemblekit_endc.controllers import RestartDead, StopStalled
from ensemblekit_endc.figures import OutputHistograms, RocCurves
from ensemblekit_endc.learner import ChainLearner, SharedChainsLearner
from ensemblekit_endc.loss import ChainLoss
from ensemblekit_endc.method import Endc
from ensemblekit_endc.optimizer import RotatedAdam

__all__ = ["ChainLearner", "ChainLoss", "Endc", "RestartDead", "RotatedAdam", "SharedChainsLearner", "StopStalled"]


@hookimpl
def register_components(register: Register) -> None:
    register(Endc, ChainLearner, SharedChainsLearner, ChainLoss, RotatedAdam, RestartDead, StopStalled)
    register(OutputHistograms, RocCurves)
