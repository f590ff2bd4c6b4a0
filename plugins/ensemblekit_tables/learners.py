"""The learners for tables."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import attrs

from ensemblekit import (
    UNSAVED,
    Count,
    DataInfo,
    FitData,
    Index,
    Learner,
    MemberCount,
    NonNegative,
    Positive,
    Range,
    Share,
    UsageError,
    component,
    evolve,
    require,
)

if TYPE_CHECKING:
    from torch import nn

    from ensemblekit_tables.pieces import PiecewiseLinear

_Fraction = Annotated[float, Range(above=0, at_most=1)]
# Trees on more rows than this learn faster, so that they need about as many rounds.
_ROWS_AT_THE_GIVEN_RATE = 50_000
_FASTEST_RATE = 0.2


def _category_inputs(data: DataInfo) -> tuple[tuple[int, ...], ...]:
    return data.preprocessing.category_inputs() if getattr(data.preprocessing, "kind", None) == "columns" else ()


@component
class _WithRamps(Learner):
    """A network whose first step is the piecewise-linear encoding."""

    bins: Annotated[int, Range(at_least=0, at_most=256)] = 48
    ramp_height: Positive = 0.5
    ramps: Index = 0
    found: Any = attrs.field(default=None, eq=False, repr=False, metadata=UNSAVED)

    def settle(self, data: DataInfo) -> Self:
        from torch import Tensor

        from ensemblekit_tables.pieces import find_ramps

        if not (self.bins and data.sample and isinstance(sample := data.sample(), Tensor)):
            return evolve(self, ramps=0, found=None)
        found = find_ramps(sample.flatten(1).numpy(), self.bins, self.ramp_height)
        return evolve(self, ramps=len(found.source), found=found)

    def _features(self, input_shape: tuple[int, ...]) -> PiecewiseLinear:
        from ensemblekit_tables.pieces import PiecewiseLinear

        features = PiecewiseLinear(math.prod(input_shape), self.ramps)
        if self.found is not None:
            features.set_ramps(self.found)
        return features


@component
class TableMlp(_WithRamps):
    """A multilayer perceptron for tables: numbers are encoded piecewise linearly, and each feature has a learned scale.

    hidden: the widths of its layers.
    sparsity: an L1 penalty on the scales, which switches features off. It holds for 3,000 rows, and falls with the
        square root of their number.
    bins: the most ramps for one column of numbers, from each of its quantiles to the next; 0 for none.
    ramp_height: that of a ramp in the middle of a column.
    ramps, rows, embedded: set from the data.
    """

    name = "table_mlp"

    hidden: tuple[Count, ...] = (64, 64, 64)
    dropout: Share = 0.0
    sparsity: NonNegative = 1e-3
    rows: Count = 3000
    embedded: tuple[tuple[Index, ...], ...] = ()

    def __attrs_post_init__(self) -> None:
        if not self.hidden:
            raise ValueError("hidden needs at least one layer")

    def settle(self, data: DataInfo) -> Self:
        wide = tuple((first, width, count) for first, width, count in _category_inputs(data) if width < count)
        return evolve(_WithRamps.settle(self, data), rows=data.rows or self.rows, embedded=wide)

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from ensemblekit_tables.network import TableNetwork

        sparsity = self.sparsity * math.sqrt(3000 / self.rows)
        return TableNetwork(self._features(input_shape), self.embedded, (*self.hidden, outputs), self.dropout, sparsity)


@component
class TabM(_WithRamps):
    """TabM (Gorishniy et al., 2025): members that share their weight matrices, over piecewise-linear numbers.

    members: k, the members of one model.
    hidden: the widths of its layers.
    bins: the most ramps for one column of numbers, from each of its quantiles to the next; 0 for none.
    ramp_height: that of a ramp in the middle of a column.
    ramps: set from the data.
    """

    name = "tabm"

    bins: Annotated[int, Range(at_least=0, at_most=256)] = 16
    members: MemberCount = 8
    hidden: tuple[Count, ...] = (128, 128)
    dropout: Share = 0.1

    def __attrs_post_init__(self) -> None:
        if not self.hidden:
            raise ValueError("hidden needs at least one layer")

    @property
    def members_per_model(self) -> int:
        return self.members

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from ensemblekit_tables.tabm_network import TabMNetwork

        return TabMNetwork(self._features(input_shape), self.hidden, outputs, self.members, self.dropout)


@component
class LightGbm(Learner):
    """Gradient-boosted trees, grown by LightGBM and kept as tensors. Categories also come as the mean of their targets.

    rounds: the most trees for each output. With too few held-out rows to stop by, at most 300.
    patience: stop after so many rounds that did not lower the held-out loss.
    learning_rate: for up to 50,000 rows. Beyond that it rises with the square root of their number, up to 0.2.
    leaves, leaf_rows: the most leaves of a tree, and the fewest rows of a leaf.
    row_share, tree_share, split_share: the share of the rows that a tree sees, of the inputs that it sees, and of
        those that one split sees.
    l2: the penalty on the leaves' values.
    extra_trees: each input is tried at one random threshold, which gives smoother fits.
    categories, exclusive: set from the data.
    """

    name = "lightgbm"
    gradient_free: ClassVar[bool] = True

    rounds: Count = 2000
    patience: Count = 40
    learning_rate: Positive = 0.05
    leaves: Annotated[int, Range(at_least=2, at_most=4096)] = 12
    leaf_rows: Count = 5
    row_share: _Fraction = 0.8
    tree_share: _Fraction = 0.5
    split_share: _Fraction = 1.0
    l2: NonNegative = 0.0
    extra_trees: bool = False
    categories: tuple[tuple[Index, ...], ...] = ()
    exclusive: bool = False

    def settle(self, data: DataInfo) -> Self:
        require("tables", "lightgbm")
        if data.task.scores > len(data.task.column_names):
            raise UsageError(
                "the learner lightgbm predicts no variance. Use networks alone, as the recipe mlp_table does."
            )
        categories = tuple(category for category in _category_inputs(data) if category[2] > 2)
        return evolve(self, categories=categories, exclusive=data.task.exclusive)

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from ensemblekit_tables.boosting import BoostedTrees

        return BoostedTrees(self.categories, outputs, self.exclusive)

    def fit(self, model: nn.Module, data: FitData) -> None:
        from ensemblekit_tables.boosting import BoostedTrees, boost

        assert isinstance(model, BoostedTrees)
        if data.task.exclusive and model.scored != data.task.scores and not model.binary:
            raise UsageError("the learner lightgbm scores all classes at once, so it cannot take a decomposition.")
        faster = self.learning_rate * math.sqrt(len(data.train.targets) / _ROWS_AT_THE_GIVEN_RATE)
        options = {
            "learning_rate": max(self.learning_rate, min(faster, _FASTEST_RATE)),
            "num_leaves": self.leaves,
            "min_data_in_leaf": self.leaf_rows,
            "bagging_fraction": self.row_share,
            "bagging_freq": 1,
            "feature_fraction": self.tree_share,
            "feature_fraction_bynode": self.split_share,
            "lambda_l2": self.l2,
            "extra_trees": self.extra_trees,
        }
        boost(model, data, options, self.rounds, self.patience)
