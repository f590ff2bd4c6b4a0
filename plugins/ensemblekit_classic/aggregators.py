"""Further aggregators, as recipes name them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ensemblekit import Aggregator, Coding, Count, component

if TYPE_CHECKING:
    from torch import nn

_ONE_QUESTION = "needs members that answer the same question"


@component
class SumLogit(Aggregator):
    """The sum of the members' raw outputs, as boosting needs it."""

    name = "sum_logit"
    additive = True

    def refuses(self, coding: Coding) -> str | None:
        return _ONE_QUESTION if coding.kind == "binary" else None

    def build(self, coding: Coding) -> nn.Module:
        from ensemblekit_classic.combiners import Sum

        return Sum()


@component
class Greedy(Aggregator):
    """A weighted mean of probabilities or values. Each round adds the member that does most for the held-out rows.

    That is judged by train.metric, or else by the loss. Under folds, each learner has one weight for all its members.

    rounds: how many members are added, with replacement. The best mixture on the way is kept.
    """

    name = "greedy"
    fitted = takes_criterion = True

    rounds: Count = 50

    def refuses(self, coding: Coding) -> str | None:
        return _ONE_QUESTION if coding.kind == "binary" else None

    def build(self, coding: Coding) -> nn.Module:
        from ensemblekit_classic.combiners import GreedyMixture

        return GreedyMixture(coding, self.rounds)


@component
class Stacking(Aggregator):
    """A linear model over all members' outputs, fitted on the held-out rows.

    It is held towards the plain mean, as strongly as cross-validation on those rows finds best.
    """

    name = "stacking"
    fitted = takes_criterion = True

    def build(self, coding: Coding) -> nn.Module:
        from ensemblekit_classic.combiners import Stacker

        return Stacker(coding)
