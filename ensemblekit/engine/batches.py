"""The batches of a stage."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from ensemblekit.data.augmentation import apply_changes, apply_zooms, draw_changes, draw_zooms
from ensemblekit.engine.state import Job
from ensemblekit.errors import UsageError
from ensemblekit.objectives.step import Batch
from ensemblekit.plan.plan import Stage
from ensemblekit.seeds import derive_seed, generator, reseed


class Batches:
    """Any epoch can be entered at any step, and gives the batches that it always gives."""

    def __init__(self, job: Job, stage: Stage, number: int) -> None:
        self._job = job
        self._number = number
        self._rows = job.splits.train
        self._pools = self._rows_per_member(stage)
        self._sizes = batch_sizes(max(map(len, self._pools)), job.plan.train.batch_size)

    def __len__(self) -> int:
        return self._rows.own_steps or len(self._sizes)

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Batch]:
        seed = derive_seed(self._job.seed, "batches", self._number, epoch)
        make = self._from_loader if self._rows.own_steps else self._from_rows
        batches = make(epoch, first_step)
        for step in itertools.count(first_step):
            if self._rows.draws_random_numbers:
                reseed(seed + step, torch.device("cpu"))
            if (batch := next(batches, None)) is None:
                return
            yield batch

    def _from_rows(self, epoch: int, first_step: int) -> Iterator[Batch]:
        ensemble, augment, device = self._job.ensemble, self._job.plan.train.augment, self._job.ensemble.device
        random = generator(self._job.seed, "batches", self._number, epoch)
        length = sum(self._sizes)
        order = torch.stack([_shuffle_to_length(pool, length, random) for pool in self._pools])
        places = [part.flatten() for part in order.split(self._sizes, 1)]
        targets = ensemble.training_targets(self._rows.targets)[order.to(device)].split(self._sizes, 1)
        sizes = list(map(len, places))
        changes = (
            draw_changes(augment, sum(sizes), random).to(device).split(sizes) if augment.flip or augment.crop else ()
        )
        zooms = draw_zooms(augment, sum(sizes), random).to(device).split(sizes) if augment.zoom < 1 else ()

        for step, prepared in enumerate(self._rows.read(places[first_step:]), first_step):
            prepared = prepared.to(device, non_blocking=True)
            inputs = ensemble.preprocessing.forward(
                apply_changes(prepared, changes[step], augment) if changes else prepared
            )
            inputs = apply_zooms(inputs, zooms[step]) if zooms else inputs
            yield Batch(inputs.unflatten(0, (len(order), -1)), targets[step])

    def _from_loader(self, epoch: int, first_step: int) -> Iterator[Batch]:
        ensemble, steps = self._job.ensemble, first_step
        for prepared, targets in itertools.islice(self._rows.own_batches(), first_step, None):
            steps += 1
            inputs = ensemble.preprocessing.forward(prepared.to(ensemble.device))
            yield Batch(inputs[None], ensemble.training_targets(targets)[None])
        if steps < len(self):
            raise UsageError(f"the loader gave {len(self)} batches at first, but {steps} in epoch {epoch + 1}.")

    def _rows_per_member(self, stage: Stage) -> list[Tensor]:
        """The places of each member's rows, or just one tensor of them if members share their rows."""
        plan, everything = self._job.plan, torch.arange(len(self._rows))
        if not plan.has_rows_per_member(stage):
            return [everything]
        if self._rows.own_steps:
            raise UsageError(
                "each member needs rows of its own here, which a DataLoader cannot give; pass its dataset."
            )
        pools = []
        for member in range(len(plan.members)):
            pool = everything
            if plan.coding.matrix is not None:
                seen = torch.tensor(plan.coding.matrix[member])[self._rows.targets] != 0
                pool = everything[seen] if seen.any() else everything  # Its loss ignores all of those.
            if stage.rows == "bootstrap":
                pool = pool[torch.randint(len(pool), pool.shape, generator=generator(self._job.seed, "rows", member))]
            pools.append(pool)
        return pools


def batch_sizes(rows: int, size: int) -> list[int]:
    """A small remainder joins the batch before it: batch norm cannot train on one row, and suffers from a few."""
    sizes = [size] * (rows // size)
    if sizes and rows % size < max(2, size // 4):
        sizes[-1] += rows % size
    else:
        sizes.append(rows % size)
    return sizes


def _shuffle_to_length(pool: Tensor, length: int, random: torch.Generator) -> Tensor:
    """A member with fewer rows than the others goes through its own again."""
    rounds = -(-length // len(pool))
    return pool[torch.cat([torch.randperm(len(pool), generator=random) for _ in range(rounds)])[:length]]
