"""The members, as one stage runs them on this rank."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ensemblekit.engine.state import prefixed, under
from ensemblekit.engine.world import World
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.members.choice import choose_group
from ensemblekit.members.group import MemberGroup, Needs, ParameterBlock
from ensemblekit.members.loop import CompiledGroup, LoopGroup
from ensemblekit.members.taps import Features, Taps
from ensemblekit.objectives.step import Company
from ensemblekit.plan.plan import Stage
from ensemblekit.recipe.schema import Train


class Team:
    """`group` holds this rank's `own` members. Where only some take part in a phase, it is the plain loop."""

    def __init__(self, ensemble: Ensemble, stage: Stage, world: World, train: Train) -> None:
        self.members = list(ensemble.members)
        self.own = world.share(len(self.members))
        self.world = world
        self._ensemble = ensemble
        self._numbers: dict[tuple[int, ...], Tensor] = {}
        partial = [phase for phase in stage.phases if phase.members or phase.draw]
        if world.size > 1 and any(o.taps is not None for phase in partial for o in phase.objectives):
            raise UsageError("across ranks, a phase that reads features must run all members.")
        own = self.members[self.own.start : self.own.stop]
        looks_inside = any(o.taps is not None or o.input_gradients for phase in stage.phases for o in phase.objectives)
        self.group: MemberGroup
        if train.compile and not looks_inside:
            self.group = CompiledGroup(own)
        elif train.stack and not partial:
            self.group = choose_group(own, _needs(stage, ensemble))
        else:
            self.group = LoopGroup(own)

    def blocks(self) -> list[ParameterBlock]:
        """With the members' numbers in the whole ensemble."""
        return [
            block._replace(members=self.own[block.members.start : block.members.stop]) for block in self.group.blocks()
        ]

    def passes(self, active: tuple[int, ...], separable: bool, seed: int) -> Iterator[Company]:
        """What makes up one step. The plain loop runs separable members singly, to hold one's activations at a time."""
        here = tuple(member for member in active if member in self.own)
        looping = isinstance(self.group, LoopGroup)
        for part in [(member,) for member in here] if separable and looping else [here]:
            group = type(self.group)([self.members[member] for member in part]) if looping else self.group
            group.seed(seed, part)
            if separable or self.world.size == 1:
                yield Company(group, part, self.numbers(part))
            else:
                across = AcrossRanks(
                    group, self.world, sum(m < self.own.start for m in active), len(active), self._ensemble
                )
                yield Company(across, active, self.numbers(active))

    def numbers(self, members: tuple[int, ...]) -> Tensor:
        if members not in self._numbers:
            self._numbers[members] = torch.tensor(members, device=self._ensemble.device)
        return self._numbers[members]

    def store(self) -> None:
        """Bring every member's module up to date, on every rank."""
        self.group.store()
        if self.world.size == 1:
            return
        own = {key: tensor for m in self.own for key, tensor in prefixed(str(m), self.members[m].state_dict()).items()}
        for rank, (_, tensors) in enumerate(self.world.collect(None, own)):
            for member in self.world.share(len(self.members), rank):
                self.members[member].load_state_dict(under(str(member), tensors))


class AcrossRanks(MemberGroup):
    """Gives the outputs of all `total` members that take part, of which this rank's begin at `start`."""

    def __init__(self, local: MemberGroup, world: World, start: int, total: int, ensemble: Ensemble) -> None:
        super().__init__(local.members)
        self._local, self._world, self._start, self._total = local, world, start, total
        self._width = ensemble.coding.width

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.members:
            return self.fill_in(torch.zeros(0, inputs.shape[1], self._width, device=inputs.device))
        return self.fill_in(self._local.forward(self._own_rows(inputs)))

    def forward_tapped(self, inputs: Tensor, taps: Taps) -> tuple[Tensor, Features]:
        outputs, features = self._local.forward_tapped(self._own_rows(inputs), taps)
        return self.fill_in(outputs), features

    def fill_in(self, own: Tensor) -> Tensor:
        return self._world.fill_in(own, self._start, self._total)

    def add_up(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return self._world.add_up(tensors)

    def blocks(self) -> list[ParameterBlock]:
        return self._local.blocks()

    def _own_rows(self, inputs: Tensor) -> Tensor:
        return inputs if len(inputs) == 1 else inputs[self._start : self._start + len(self.members)]


def _needs(stage: Stage, ensemble: Ensemble) -> Needs:
    objectives = [objective for phase in stage.phases for objective in phase.objectives]
    requests = [objective.taps for objective in objectives if objective.taps is not None]
    return Needs(
        device=ensemble.device,
        input_shape=ensemble.float_input_shape,
        training=True,
        taps=tuple(Taps(ensemble.members[0], requests).layers),
        input_gradients=any(objective.input_gradients for objective in objectives),
        named_blocks=any(phase.rates for phase in stage.phases),
        values=tuple(name for phase in stage.phases for name in phase.values),
    )
