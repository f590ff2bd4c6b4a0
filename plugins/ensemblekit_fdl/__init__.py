"""FDL, from "Knowledge Diversification in Ensembles of Identical Neural Networks" (BMVC 2022)."""

from ensemblekit import Register, hookimpl
from ensemblekit_fdl.figures import DifferenceMaps, LossCurves
from ensemblekit_fdl.method import Fdl
from ensemblekit_fdl.objectives import FeatureDifference, Similarity

__all__ = ["Fdl", "FeatureDifference", "Similarity"]


@hookimpl
def register_components(register: Register) -> None:
    register(Fdl, FeatureDifference, Similarity, LossCurves, DifferenceMaps)
