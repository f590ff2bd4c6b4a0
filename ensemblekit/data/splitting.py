"""Dividing a dataset into training, validation and test rows."""

import attrs
import torch
from torch import Tensor

from ensemblekit.data.dataset import Dataset
from ensemblekit.data.rows import Rows
from ensemblekit.errors import UsageError
from ensemblekit.recipe.schema import Train
from ensemblekit.seeds import generator
from ensemblekit.task import Task


@attrs.frozen(kw_only=True)
class Splits:
    """`validation` and `test` may be empty. `notes` say what the user should know about the division."""

    train: Rows
    validation: Rows
    test: Rows
    notes: tuple[str, ...]


def split(dataset: Dataset, train: Train) -> Splits:
    """Each class keeps its share in every part, as nearly as its size allows, and at least one training row."""
    rows, test, notes = dataset.train, dataset.test, []
    _check_classes(dataset.task, rows)

    def positions(purpose: str) -> Tensor:
        return _stratified_positions(rows.targets, generator(train.split_seed, purpose))

    if train.folds:
        if train.folds > len(rows):
            raise UsageError(f"{len(rows)} rows cannot make {train.folds} folds.")
        rows, test = _divide(rows, _folds(rows.targets, train) == train.fold)
        notes.append(f"The test rows are fold {train.fold} of {train.folds}, cut from the training rows.")
    elif test is None:
        rows, test = _hold_out(rows, positions("test"), round(train.test * len(rows)))
        if len(test):
            notes.append(f"The data has no test part, so {len(test):,} rows are held out (seeded and stratified).")
    if train.rows is not None and train.rows < len(rows):
        rows, _ = _hold_out(rows, positions("rows"), len(rows) - train.rows)
    validation = dataset.validation
    if validation is None:
        rows, validation = _hold_out(rows, positions("validation"), round(train.validation * len(rows)))
    if len(rows) < 2:
        raise UsageError("fewer than two rows are left to train on.")

    for part, name in ((rows, "training"), (test, "test")):
        if len(part) and (absent := _absent_classes(dataset.task, part)):
            more = f" and {len(absent) - 10} more" if len(absent) > 10 else ""
            notes.append(f"Classes with no {name} row: {', '.join(absent[:10])}{more}.")
    return Splits(train=rows, validation=validation, test=test, notes=tuple(notes))


def _check_classes(task: Task, rows: Rows) -> None:
    if task.kind == "classification" and len(present := rows.targets.unique()) < 2:
        raise UsageError(
            f"every training row is of the class {task.class_names[present[0]]!r}; two classes are needed."
        )


def _absent_classes(task: Task, rows: Rows) -> list[str]:
    if task.kind == "regression":
        return []
    counts = torch.bincount(rows.targets, minlength=task.scores).tolist()
    return [name for name, count in zip(task.class_names, counts, strict=True) if not count]


def _by_class(targets: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """The rows in order of class and at random within one, and each class's size."""
    strata = torch.zeros(len(targets), dtype=torch.long) if targets.is_floating_point() else targets
    shuffled = torch.randperm(len(targets), generator=random)
    return shuffled[strata[shuffled].argsort(stable=True)], torch.bincount(strata)


def _stratified_positions(targets: Tensor, random: torch.Generator) -> Tensor:
    """Spreads each class's rows evenly over 0 to 1, with its last row at infinity."""
    order, sizes = _by_class(targets, random)
    size = sizes.repeat_interleave(sizes)
    rank = torch.arange(len(order)) - (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
    positions = torch.empty(len(order), dtype=torch.float64)
    positions[order] = torch.where(rank == size - 1, torch.inf, (rank.double() + 0.5) / size)
    return positions


def _folds(targets: Tensor, train: Train) -> Tensor:
    order, _ = _by_class(targets, generator(train.split_seed, "folds"))
    return order.argsort() % (train.folds or 1)


def _hold_out(rows: Rows, positions: Tensor, count: int) -> tuple[Rows, Rows]:
    held = torch.zeros(len(rows), dtype=torch.bool)
    held[positions.argsort(stable=True)[:count]] = True
    return _divide(rows, held & positions.isfinite())


def _divide(rows: Rows, held: Tensor) -> tuple[Rows, Rows]:
    return rows.subset((~held).nonzero()[:, 0]), rows.subset(held.nonzero()[:, 0])
