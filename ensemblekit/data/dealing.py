"""Dealing rows out into parts. Groups stay whole, and each stratum keeps its share as nearly as its size allows."""

import copy

import numpy as np
import torch
from torch import Tensor

from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.row_keys import telling
from ensemblekit.contracts.rows import Rows
from ensemblekit.contracts.tasks.base import Task


def hold_out(rows: Rows, task: Task, share: float, random: torch.Generator) -> tuple[Rows, Rows]:
    """The rows that stay, and those held out. Each stratum keeps a row. If rows have times, the latest go."""
    unit, strata = _units(rows, task)
    if rows.times is not None:
        return divide(rows, _share_before(rows, unit) >= 1 - share)
    positions = _stratified_positions(strata, random)
    held = positions.argsort(stable=True).argsort() < round(share * len(strata))
    return divide(rows, (held & positions.isfinite())[unit])


def deal_folds(rows: Rows, task: Task, folds: int, random: torch.Generator) -> Tensor:
    """Each row's fold, (R,). If rows have times, a fold is a span of time."""
    unit, strata = _units(rows, task)
    if rows.times is None:
        dealt = (_by_stratum(strata, random)[0].argsort() % folds)[unit]
    else:
        dealt = (_share_before(rows, unit) * folds).long()
    if len(dealt.unique()) < folds:
        raise UsageError(f"{len(strata)} rows or groups cannot make {folds} folds.")
    return dealt


def divide(rows: Rows, held: Tensor) -> tuple[Rows, Rows]:
    return rows.subset((~held).nonzero()[:, 0]), rows.subset(held.nonzero()[:, 0])


def with_copies_grouped(rows: Rows) -> Rows:
    """Copies of one row join one group, so that none is held out while its twin trains."""
    keys = rows.keys
    if keys is None or len(np.unique(keys.numpy())) == len(keys):
        return rows
    _, first, twin = np.unique(keys.numpy(), return_index=True, return_inverse=True)
    groups = np.where(telling(keys).numpy(), first[twin], np.arange(len(keys)))
    if rows.groups is not None:
        from scipy.sparse import coo_array, csgraph

        _, first, unit = np.unique(rows.groups.numpy(), return_index=True, return_inverse=True)
        links = np.tile(np.arange(len(keys)), 2), np.concatenate([groups, first[unit]])
        graph = coo_array((np.ones(2 * len(keys)), links), shape=(len(keys), len(keys)))
        groups = csgraph.connected_components(graph, directed=False)[1]
    grouped = copy.copy(rows)
    grouped.groups = torch.from_numpy(groups).long()
    return grouped


def _units(rows: Rows, task: Task) -> tuple[Tensor, Tensor]:
    """What is dealt out: groups, or else rows. Gives each row's unit, and the stratum of each unit's first row."""
    strata = task.strata(rows.targets)
    if rows.groups is None:
        return torch.arange(len(rows)), strata
    _, first, unit = np.unique(rows.groups.numpy(), return_index=True, return_inverse=True)
    return torch.from_numpy(unit), strata[first]


def _share_before(rows: Rows, unit: Tensor) -> Tensor:
    """For each row, the share of rows whose units end earlier than its own."""
    assert rows.times is not None
    ends = rows.times.new_zeros(len(rows)).scatter_reduce(0, unit, rows.times, "amax", include_self=False)[unit]
    return torch.searchsorted(ends.sort().values, ends).double() / len(rows)


def _by_stratum(strata: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """The units in order of stratum and at random within one, and each stratum's size."""
    shuffled = torch.randperm(len(strata), generator=random)
    return shuffled[strata[shuffled].argsort(stable=True)], torch.bincount(strata)


def _stratified_positions(strata: Tensor, random: torch.Generator) -> Tensor:
    """Spreads each stratum's units evenly over 0 to 1, with its last at infinity."""
    order, sizes = _by_stratum(strata, random)
    size = sizes.repeat_interleave(sizes)
    rank = torch.arange(len(order)) - (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
    positions = torch.empty(len(order), dtype=torch.float64)
    positions[order] = torch.where(rank == size - 1, torch.inf, (rank.double() + 0.5) / size)
    return positions
