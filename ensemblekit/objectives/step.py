"""What an objective sees."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import attrs
import torch
from torch import Tensor, nn

from ensemblekit.decompositions.decoder import Decoder
from ensemblekit.members.group import MemberGroup
from ensemblekit.members.loop import LoopGroup
from ensemblekit.members.modes import evaluating
from ensemblekit.members.taps import Features, Taps
from ensemblekit.objectives.losses import ensemble_loss
from ensemblekit.task import Coding


class Batch(NamedTuple):
    """Preprocessed inputs (1, B, ...) and targets (1, B); or (N, B, ...) and (N, B) if each member has its own rows."""

    inputs: Tensor
    targets: Tensor


class Company(NamedTuple):
    """Members that run together: their group, and their numbers in the ensemble, also as a tensor."""

    group: MemberGroup
    members: tuple[int, ...]
    numbers: Tensor


@attrs.frozen(kw_only=True)
class PhaseContext:
    """What stays the same over a phase's steps."""

    members: Sequence[nn.Module]
    decoder: Decoder
    aggregator: nn.Module
    loss: Callable[[Tensor, Tensor, Tensor], Tensor]
    taps: Taps
    bfloat16: bool


class Step:
    """One batch, and the n members that take part in it. The forward pass runs when first needed, and once.

    members: their numbers, (n,).
    inputs, targets: as in Batch.
    rate: the phase's learning rate at this step.
    """

    def __init__(
        self, context: PhaseContext, company: Company, batch: Batch, rate: float, outputs: Tensor | None = None
    ) -> None:
        self.members = company.numbers
        self.inputs, self.targets = batch
        self.rate = rate
        self._context = context
        self._group = company.group
        self._outputs = outputs
        self._features: Features = {}

    @property
    def coding(self) -> Coding:
        return self._context.decoder.coding

    @property
    def outputs(self) -> Tensor:
        """(n, B, K)."""
        if self._outputs is None:
            self._run_members()
        assert self._outputs is not None
        return self._outputs

    def features(self, layers: Sequence[str] = ()) -> list[Sequence[Tensor]]:
        """For each layer that the objective declared in `taps`, every member's output (B, ...)."""
        return [
            own if len(own) == len(self.members) else self._group.fill_in(torch.stack(list(own))).unbind()
            for own in self.own_features(layers)
        ]

    def add_up(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Each tensor's sum over the ranks of a distributed run, in one exchange and without gradient."""
        return self._group.add_up(tensors)

    def own_features(self, layers: Sequence[str] = ()) -> list[Sequence[Tensor]]:
        """As `features`, for this rank's members only. With `add_up`, it saves sending all features to every rank."""
        if self._outputs is None:
            self._run_members()
        return [calls for name in self._context.taps.names(layers) for calls in self._features.get(name, ())]

    @cached_property
    def member_targets(self) -> Tensor:
        """The targets as the members' loss takes them, (n, B)."""
        return self._context.decoder.member_targets(self.targets, self.members)

    @cached_property
    def member_losses(self) -> Tensor:
        """(n,)."""
        return self.losses_of(self.outputs)

    def losses_of(self, outputs: Tensor) -> Tensor:
        """The members' losses (n,) if these were their outputs."""
        return self._context.loss(outputs, self.member_targets, self.members)

    def forward(self, inputs: Tensor) -> Tensor:
        """A further pass of the same members, over inputs (1 or n, B, ...)."""
        return self._run(self._group, inputs)

    def frozen_outputs(self, members: Sequence[int]) -> Tensor:
        """The outputs of members that take no part in the phase, in eval mode and without gradient."""
        modules = [self._context.members[member] for member in members]
        with evaluating(modules):
            return self._run(LoopGroup(modules), self.inputs)

    def aggregate(self, outputs: Tensor) -> Tensor:
        """All members' outputs (N, B, K) as scores (B, C)."""
        scores: Tensor = self._context.aggregator(outputs)
        return scores

    def ensemble_loss(self, scores: Tensor) -> Tensor:
        """Cross-entropy, or squared error, of scores (B, C)."""
        return ensemble_loss(scores, self.targets[0])

    def release(self) -> None:
        """For the engine: free the features, once the backward pass is done."""
        self._features = {}

    def _run_members(self) -> None:
        self._outputs = self._run(self._group, self.inputs, tapped=bool(self._context.taps))

    def _run(self, group: MemberGroup, inputs: Tensor, *, tapped: bool = False) -> Tensor:
        if self._context.bfloat16:
            with torch.autocast(inputs.device.type, torch.bfloat16):
                return self._run_plainly(group, inputs, tapped).float()
        return self._run_plainly(group, inputs, tapped)

    def _run_plainly(self, group: MemberGroup, inputs: Tensor, tapped: bool) -> Tensor:
        if not tapped:
            return group.forward(inputs)
        outputs, self._features = group.forward_tapped(inputs, self._context.taps)
        return outputs
