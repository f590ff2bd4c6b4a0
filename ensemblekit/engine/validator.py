"""The figures on the validation rows after an epoch."""

from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from ensemblekit.aggregators.components import plain_aggregator
from ensemblekit.engine.state import Job
from ensemblekit.objectives.losses import ensemble_loss
from ensemblekit.plan.actions import Validation


class Validator:
    """Members outside `active` are run once, and again only after `forget`."""

    def __init__(self, job: Job, active: Sequence[int]) -> None:
        self._job = job
        self._active = active
        self._idle_outputs: dict[int, Tensor] = {}
        self._loss = job.plan.loss.build(job.plan.coding)

    def forget(self, member: int) -> None:
        self._idle_outputs.pop(member, None)

    @torch.no_grad()
    def measure(self, trained: Sequence[int]) -> Validation | None:
        """The ensemble's figures leave out members that have not been trained yet."""
        ensemble, rows, coding = self._job.ensemble, self._job.splits.validation, self._job.plan.coding
        if not len(rows):
            return None
        own = self._job.world.share(coding.members)
        active = [member for member in self._active if member in own]
        by_member = dict(zip(active, ensemble.outputs_on(rows, active), strict=True)) if active else {}
        for member in own:
            if member not in by_member and member not in self._idle_outputs:
                self._idle_outputs[member] = ensemble.outputs_on(rows, [member])[0]
        outputs = torch.stack([output for _, output in sorted((by_member | self._idle_outputs).items())])
        outputs = self._job.world.fill_in(outputs, own.start, coding.members)

        if len(trained) < coding.members and coding.matrix is None:
            so_far = attrs.evolve(coding, members=len(trained))
            scores = plain_aggregator(so_far).build(so_far)(outputs[list(trained)])
        else:
            scores = ensemble.aggregator(outputs)
        targets = ensemble.training_targets(rows.targets)
        numbers = torch.arange(coding.members, device=ensemble.device)
        member_targets = ensemble.decoder.member_targets(targets[None], numbers)
        return Validation(
            outputs=outputs,
            targets=member_targets,
            member_losses=self._loss(outputs, member_targets, numbers),
            loss=ensemble_loss(scores, targets).item(),
            accuracy=(scores.argmax(1) == targets).sum().item() / len(rows) if ensemble.classes else None,
        )
