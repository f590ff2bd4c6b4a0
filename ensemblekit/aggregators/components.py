"""The built-in aggregators, as recipes name them."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from ensemblekit.components.base import component
from ensemblekit.components.kinds import Aggregator

if TYPE_CHECKING:
    from torch import nn

    from ensemblekit.task import Coding


@component
class _BuiltIn(Aggregator):
    module: ClassVar[str]
    needs_classes: ClassVar[bool] = True

    def build(self, coding: Coding) -> nn.Module:
        from ensemblekit.aggregators import modules

        built: nn.Module = getattr(modules, self.module)(coding)
        return built

    def refuses(self, coding: Coding) -> str | None:
        if self.needs_classes and coding.kind == "values":
            return "needs classes, and this task is regression; mean_logit averages values"
        return None


@component
class MeanProbability(_BuiltIn):
    """The mean of the members' probabilities."""

    name = "mean_probability"
    module = "MeanProbability"


@component
class MeanLogit(_BuiltIn):
    """The mean of the members' raw outputs: logits, margins or regression values."""

    name = "mean_logit"
    module = "MeanLogit"
    needs_classes = False


@component
class LargestScore(_BuiltIn):
    """The class with the strongest support: the surest member's, or under a decomposition by the margins."""

    name = "largest_score"
    module = "LargestScore"


@component
class MajorityVote(_BuiltIn):
    """One vote for each member. A tie goes to the class with the stronger evidence."""

    name = "majority_vote"
    module = "MajorityVote"


@component
class Conv1x1(_BuiltIn):
    """A learned 1x1 convolution over all members' outputs. It starts as their plain mean."""

    name = "conv1x1"
    module = "Head"
    needs_classes = False
    learned = True


def plain_aggregator(coding: Coding) -> Aggregator:
    """The default, and the yardstick for any other."""
    return {"logits": MeanProbability(), "binary": LargestScore(), "values": MeanLogit()}[coding.kind]


AGGREGATORS = (MeanProbability, MeanLogit, LargestScore, MajorityVote, Conv1x1)
