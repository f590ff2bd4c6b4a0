"""How much an ensemble relies on each named part of its input, by permutation (Breiman, 2001)."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ensemblekit.contracts.rows import Rows
from ensemblekit.contracts.seeds import generator
from ensemblekit.engine.held_out import HeldOut
from ensemblekit.engine.job import Job
from ensemblekit.engine.trunk_rows import TrunkRows

_MOST_ROWS = 2000
_FEWEST_ROWS = 20
# The work is rows times columns times the width of a row, so wide inputs are judged on fewer rows.
_MOST_CELLS = 20_000


def describe_columns(job: Job, held_out: HeldOut) -> list[dict[str, Any]]:
    """For each of the preprocessing's columns: its `name`, its `reading`, and its `importance`.

    That is the share by which the loss on held-out rows rises when the column is shuffled. It is None for a column that
    is left out, and if there are too few such rows or more than 1,000 columns.
    """
    columns = job.ensemble.preprocessing.named_columns()
    used = [column for column in columns if column.places]
    rows, models = _judges(job, held_out)
    count = min(len(rows), _MOST_ROWS, _MOST_CELLS // max(1, len(used)))
    rises = {}
    if used and count >= _FEWEST_ROWS:
        rows, random = rows.prepared if isinstance(rows, TrunkRows) else rows, generator(job.seed, "importance")
        rows = rows.subset(torch.randperm(len(rows), generator=random)[:count])
        prepared = next(rows.in_order(count))
        assert isinstance(prepared, Tensor)
        loss, order = _loss_on(job, rows, models), torch.randperm(count, generator=random)
        usual, *shuffled = loss(_shuffled(prepared, order, [(), *(column.places for column in used)]))
        rises = {column.name: own / usual - 1 for column, own in zip(used, shuffled, strict=True) if usual > 0}
    return [{"name": own.name, "reading": own.reading, "importance": rises.get(own.name)} for own in columns]


def _judges(job: Job, held_out: HeldOut) -> tuple[Rows, Sequence[int]]:
    """Some rows, and for each model the one that answers in its place because it never trained on them."""
    models, folds = range(len(job.plan.models)), job.plan.folds
    if folds:
        return held_out.sampler.held_out_by(folds - 1), [model - model % folds + folds - 1 for model in models]
    return job.splits.validation if len(job.splits.validation) else job.splits.test, models


def _shuffled(prepared: Tensor, order: Tensor, columns: Sequence[tuple[int, ...]]) -> Iterator[Tensor]:
    others = prepared[order.to(prepared.device)]
    for places in columns:
        index = torch.tensor(places, dtype=torch.long, device=prepared.device)
        yield prepared.index_copy(1, index, others.index_select(1, index))


def _loss_on(job: Job, rows: Rows, models: Sequence[int]) -> Callable[[Iterator[Tensor]], list[float]]:
    """From versions of these rows to the ensemble's loss on each. A variance is judged by its mean alone."""
    ensemble, task, running = job.ensemble, job.plan.coding.task, sorted(set(models))
    place_of = {member: place for place, member in enumerate(job.plan.members_of(running))}
    stand_ins = [place_of[member] for member in job.plan.members_of(models)]
    targets = task.training_targets(rows.targets).to(ensemble.device)

    def loss(scores: Tensor) -> float:
        if task.probabilistic:
            return task.losses(scores, targets).mean().item()
        return (task.expected(scores) - targets.reshape(len(targets), -1)).square().mean().item()

    return lambda versions: [loss(ensemble.scores_of(own[stand_ins])) for own in ensemble.run(versions, running)]
