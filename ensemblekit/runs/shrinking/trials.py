"""Rows to judge a small model by, with the models and the training rows that know nothing of them."""

from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from ensemblekit.contracts import limits
from ensemblekit.contracts.rows import Rows
from ensemblekit.engine.job import Job
from ensemblekit.engine.sampling import Sampler, families_of_models

# Each trial trains a student, and with this many rows a coverage of 90% is known to within a point.
_ENOUGH_ROWS = 1000
_MOST_TRIALS = 10


@attrs.frozen(kw_only=True, eq=False)
class Trial:
    """stand_ins: for each of the ensemble's models, the one that answers in its place."""

    stand_ins: Sequence[int]
    train: Rows
    held_out: Rows

    @property
    def has_one_model(self) -> bool:
        return len(set(self.stand_ins)) == 1


class Trials(Sampler):
    """Its `rows` are those of all trials in turn.

    With validation rows there is one trial, the `whole` run. Under folds or a bootstrap most members trained on any one
    row, so trial n has only each learner's nth model, and holds out the rows that none of those saw.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        train, validation = job.splits.train, job.splits.validation
        self.whole = Trial(stand_ins=range(len(job.plan.models)), train=train, held_out=validation)
        turns = [] if len(validation) >= limits.TRUSTED_VALIDATION_ROWS else self._turns(job)
        self.each = [trial for trial, _ in turns] or [self.whole]
        self.rows = train.subset(torch.cat([places for _, places in turns])) if turns else validation
        self.mask = torch.ones(len(job.plan.models), len(self.rows), dtype=torch.bool) if turns else None

    def held_out_by(self, model: int) -> Rows:
        """The first trial's, so that other training rows are left to compare them with."""
        return self.each[0].held_out

    @property
    def by_stand_ins(self) -> bool:
        """Whether a small model is judged by others that were made like it, since it knows all rows itself."""
        return self.mask is not None

    @property
    def trusted(self) -> bool:
        return len(self.rows) >= limits.TRUSTED_VALIDATION_ROWS

    def _turns(self, job: Job) -> list[tuple[Trial, Tensor]]:
        """By the run's own mask: trials, each with the places of its held-out rows among the training rows."""
        if self.mask is None:
            return []
        train, families, turns = job.splits.train, families_of_models(job.plan), []
        judged = torch.zeros(len(train), dtype=torch.bool)
        for turn in list(zip(*families, strict=False))[:_MOST_TRIALS]:
            unseen = torch.isin(train.index, self.rows.index[self.mask[list(turn)].all(0)])
            if judged.sum() < _ENOUGH_ROWS and len(fresh := _places(unseen & ~judged)):
                stand_in = {model: own for own, family in zip(turn, families, strict=True) for model in family}
                stand_ins = [stand_in[model] for model in self.whole.stand_ins]
                trial = Trial(stand_ins=stand_ins, train=train.subset(_places(~unseen)), held_out=train.subset(fresh))
                turns.append((trial, fresh))
                judged |= unseen
        return turns


def _places(chosen: Tensor) -> Tensor:
    return chosen.nonzero()[:, 0]
