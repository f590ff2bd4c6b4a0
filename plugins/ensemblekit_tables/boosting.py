"""Gradient-boosted trees as a model: LightGBM grows them, and a Forest keeps them."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ensemblekit import Batch, FitData
from ensemblekit_tables.category_codes import CategoryInputs
from ensemblekit_tables.forest import Forest
from ensemblekit_tables.lightgbm_models import Tree, join_trees, read_trees
from ensemblekit_tables.target_statistics import TargetStatistics

_MOST_STATISTICS = 10
_ROUNDS_WITHOUT_STOPPING = 300


class BoostedTrees(nn.Module):
    """From inputs (B, ...) to logits or standardised values (B, outputs)."""

    def __init__(self, categories: Sequence[CategoryInputs], outputs: int, exclusive: bool) -> None:
        super().__init__()
        # Of two classes one is scored, and the other's logit is 0.
        self.binary = exclusive and outputs == 2
        self.scored = 1 if self.binary else outputs
        self.statistics = TargetStatistics(categories, min(self.scored, _MOST_STATISTICS))
        self.forest = Forest(self.scored)

    def forward(self, inputs: Tensor) -> Tensor:
        scores: Tensor = self.forest(self.statistics(inputs.flatten(1).float()))
        return nn.functional.pad(scores, (1, 0)) if self.binary else scores


class _Rows(NamedTuple):
    inputs: Tensor
    labels: Tensor
    weights: Tensor


def boost(model: BoostedTrees, data: FitData, options: Mapping[str, Any], rounds: int, patience: int) -> None:
    """Grows the model's trees, and stops by the loss on the held-out rows. `options` are LightGBM's."""
    train = _rows(data.train)
    targets = train.labels
    if data.task.exclusive and not model.binary:
        targets = nn.functional.one_hot(targets[:, 0].long(), model.scored).float()
        targets = targets[:, targets.sum(0).argsort(descending=True, stable=True)]
    generator = torch.Generator().manual_seed(data.seed)
    inputs = model.statistics.fit_transform(train.inputs, targets[:, :_MOST_STATISTICS], train.weights, generator)
    parts = [train._replace(inputs=inputs)]
    if data.held_out is None:
        rounds = min(rounds, _ROUNDS_WITHOUT_STOPPING)
    else:
        held_out = _rows(data.held_out)
        parts.append(held_out._replace(inputs=model.statistics(held_out.inputs)))

    # On a Mac, torch and LightGBM each load an OpenMP library, and threads in both crash (pytorch 191933).
    threads = 1 if sys.platform == "darwin" else torch.get_num_threads()
    options = {**options, "seed": data.seed, "num_threads": threads}
    if data.task.exclusive and not model.binary:
        trees = _grow(parts, 0, options | {"objective": "multiclass", "num_class": model.scored}, rounds, patience)
        by_output = [trees[output :: model.scored] for output in range(model.scored)]
    else:
        by_median = data.metric is not None and data.metric.name == "mae"
        options |= {"objective": "binary" if data.task.probabilistic else "l1" if by_median else "l2"}
        by_output = [_grow(parts, column, options, rounds, patience) for column in range(model.scored)]
    model.forest.plant(join_trees(by_output))


def _rows(batch: Batch) -> _Rows:
    assert isinstance(batch.inputs, Tensor)
    count = len(batch.targets)
    weights = torch.ones(count) if batch.weights is None else batch.weights
    return _Rows(batch.inputs.flatten(1).float(), batch.targets.reshape(count, -1).float(), weights.float())


def _grow(parts: Sequence[_Rows], column: int, options: Mapping[str, Any], rounds: int, patience: int) -> list[Tree]:
    import lightgbm

    # Left to itself, LightGBM times two ways of building histograms, and their results differ by rounding.
    options = {**options, "verbosity": -1, "deterministic": True, "force_col_wise": True, "use_missing": False}
    train, *held_out = (
        lightgbm.Dataset(rows.inputs.numpy(), rows.labels[:, column].contiguous().numpy(), weight=rows.weights.numpy())
        for rows in parts
    )
    stopping: list[Any] = [lightgbm.early_stopping(patience, verbose=False)] if held_out else []
    booster = lightgbm.train(options, train, rounds, held_out, callbacks=stopping)
    return read_trees(booster.model_to_string())
