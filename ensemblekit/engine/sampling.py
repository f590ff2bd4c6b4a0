"""Which rows each model trains on, and which it holds out: a holdout, folds or a bootstrap."""

from collections import defaultdict

import torch
from torch import Tensor

from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.plan import Plan
from ensemblekit.contracts.rows import Rows
from ensemblekit.contracts.seeds import generator
from ensemblekit.data.dealing import deal_folds
from ensemblekit.engine.job import Job


class Sampler:
    """`rows` are the held-out rows.

    mask: whether each model never trains on each of them, (M, V); None if none trains on any.
    """

    def __init__(self, job: Job) -> None:
        self._job, plan, train = job, job.plan, job.splits.train
        self.rows: Rows = job.splits.validation
        self.mask: Tensor | None = None
        self._folds: Tensor | None = None
        if plan.coding.families is None:
            return
        if train.own_steps:
            raise UsageError(NEEDS_ROWS)
        if plan.folds:
            self._folds = deal_folds(train, plan.coding.task, plan.folds, generator(plan.train.split_seed, "kfold"))
            self.rows = train
            self.mask = self._folds == (torch.arange(len(plan.models)) % plan.folds)[:, None]
            return
        units = torch.arange(len(train)) if train.groups is None else train.groups
        models = range(len(plan.models))
        mask = torch.stack([~torch.isin(units, units[self.places(model, "bootstrap")]) for model in models])
        covered = torch.stack([mask[family].any(0) for family in families_of_models(plan)]).all(0).nonzero()[:, 0]
        self.rows, self.mask = train.subset(covered), mask[:, covered]

    def places(self, model: int, sampling: str) -> Tensor:
        """Those of the training rows that a model trains on, under that value of `Stage.rows`."""
        plan, rows = self._job.plan, self._job.splits.train
        pool = torch.arange(len(rows))
        if self._folds is not None and plan.folds:
            pool = pool[self._folds != model % plan.folds]
        if plan.coding.matrix is not None:
            known = torch.tensor([plan.coding.matrix[member] for member in plan.members_of([model])]).any(0)
            seen = known[rows.targets[pool]]
            pool = pool[seen] if seen.any() else pool  # Its loss ignores all of those.
        if sampling == "bootstrap":
            pool = pool[torch.randint(len(pool), pool.shape, generator=generator(self._job.seed, "rows", model))]
        return pool

    def held_out_by(self, model: int) -> Rows:
        return self.rows if self.mask is None else self.rows.subset(self.mask[model].nonzero()[:, 0])


NEEDS_ROWS = "each member needs rows of its own here, which a DataLoader cannot give; pass its dataset."


def families_of_models(plan: Plan) -> list[list[int]]:
    """The numbers of each family's models."""
    families: defaultdict[int, list[int]] = defaultdict(list)
    for model in range(len(plan.models)):
        families[(plan.coding.families or ())[plan.members_of([model])[0]]].append(model)
    return list(families.values())
