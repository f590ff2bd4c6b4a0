"""Dividing a dataset into training, validation and test rows."""

import attrs
import numpy as np
import torch
from torch import Tensor

from ensemblekit.components.base import evolve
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
    rows, test, notes = dataset.train, dataset.test, list(dataset.notes)
    _check_classes(dataset.task, rows)
    if any(part is not None and part.own_steps for part in (dataset.validation, test)):
        raise UsageError("validation and test data must be arrays or a Dataset; pass the loader's dataset.")
    if rows.own_steps:
        if train.folds or train.rows:
            raise UsageError("a DataLoader's rows cannot be divided, so folds and rows do not apply to it.")
        train = evolve(train, validation=0, test=0)

    if train.folds:
        rows, test = _divide(rows, _folds(rows, train.folds, generator(train.split_seed, "folds")) == train.fold)
        notes.append(f"The test rows are fold {train.fold} of {train.folds}, cut from the training rows.")
    elif test is None:
        rows, test = _hold_out(rows, train.test, generator(train.split_seed, "test"))
        if len(test):
            notes.append(f"The data has no test part, so {len(test):,} rows are held out (seeded and stratified).")
    if train.rows is not None and train.rows < len(rows):
        rows, _ = _hold_out(rows, 1 - train.rows / len(rows), generator(train.split_seed, "rows"))
    validation = dataset.validation
    if validation is None:
        rows, validation = _hold_out(rows, train.validation, generator(train.split_seed, "validation"))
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


def _units(rows: Rows) -> tuple[Tensor, Tensor]:
    """What is dealt out: groups, or else rows. Gives each row's unit, and the target of each unit's first row."""
    if rows.groups is None:
        return torch.arange(len(rows)), rows.targets
    _, first, unit = np.unique(rows.groups.numpy(), return_index=True, return_inverse=True)
    return torch.from_numpy(unit), rows.targets[first]


def _folds(rows: Rows, folds: int, random: torch.Generator) -> Tensor:
    unit, targets = _units(rows)
    if folds > len(targets):
        raise UsageError(f"{len(targets)} rows or groups cannot make {folds} folds.")
    return (_by_class(targets, random)[0].argsort() % folds)[unit]


def _hold_out(rows: Rows, share: float, random: torch.Generator) -> tuple[Rows, Rows]:
    unit, targets = _units(rows)
    positions = _stratified_positions(targets, random)
    held = positions.argsort(stable=True).argsort() < round(share * len(targets))
    return _divide(rows, (held & positions.isfinite())[unit])


def _divide(rows: Rows, held: Tensor) -> tuple[Rows, Rows]:
    return rows.subset((~held).nonzero()[:, 0]), rows.subset(held.nonzero()[:, 0])
