"""The ensemble methods that new ones are measured against."""

from ensemblekit import Register, hookimpl
from ensemblekit_classic.aggregators import Greedy, Stacking, SumLogit
from ensemblekit_classic.auto_ensemble import AutoEnsemble
from ensemblekit_classic.batch_ensemble import BatchEnsemble, RankOne
from ensemblekit_classic.boosting import GradientBoosting
from ensemblekit_classic.diversity import Cka, MutualLearning, NegativeCorrelation
from ensemblekit_classic.dropout import McDropout
from ensemblekit_classic.parallel import Adversarial, Bagging, Deep, Fusion, KFold, Single
from ensemblekit_classic.trajectory import Checkpoint, FastGeometric, Snapshot


@hookimpl
def register_components(register: Register) -> None:
    register(Single, Deep, Bagging, Fusion, Adversarial, KFold, BatchEnsemble, RankOne)
    register(Snapshot, FastGeometric, Checkpoint, AutoEnsemble, GradientBoosting, McDropout)
    register(NegativeCorrelation, Cka, MutualLearning)
    register(Greedy, Stacking, SumLogit)
