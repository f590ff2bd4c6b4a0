"""The models, as one stage runs them on this rank."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ensemblekit.contracts.component import evolve
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.group import MemberGroup, Needs, ParameterBlock
from ensemblekit.contracts.inputs import Inputs, count_rows, take_rows, tensors_of
from ensemblekit.contracts.plan import Plan
from ensemblekit.contracts.seeds import derive_seed
from ensemblekit.contracts.stages import Stage
from ensemblekit.contracts.taps import Features, Taps
from ensemblekit.contracts.train import Speed
from ensemblekit.engine.devices import uses_bfloat16
from ensemblekit.engine.replay import Recorder
from ensemblekit.engine.world import World
from ensemblekit.model.backends.choice import choose_group, choose_loop, choose_unstacked, share_weights
from ensemblekit.model.backends.loop import CompiledGroup, LoopGroup
from ensemblekit.model.builder import load_weights
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.model.files import prefixed, under


class ActiveModels(NamedTuple):
    """Models that run together.

    members, numbers: their members' numbers, also as a tensor.
    places, member_places: for each model and each member, its place in a batch that has rows for each model.
    """

    group: MemberGroup
    models: tuple[int, ...]
    members: tuple[int, ...]
    numbers: Tensor
    places: Tensor | slice
    member_places: Tensor


class ModelExecutor:
    """`group` holds the stage's `active` models that are this rank's `own`.

    Where phases differ in the models that take part, it is a loop. `rows` are those of an epoch. `world` has the ranks
    that hold the other models, and `replicas` those that hold the same ones. With `may_replay`, steps are replayed
    where every phase allows it.
    """

    def __init__(self, ensemble: Ensemble, plan: Plan, stage: Stage, world: World, speed: Speed, rows: int) -> None:
        self.models = list(ensemble.models)
        self.active = plan.models_in(*stage.phases)
        self._everyone = world
        world, self.replicas = world.axes(len(self.models))
        self._share = world.share(len(self.models))
        self.own = tuple(model for model in self.active if model in self._share)
        self.world = world
        self._ensemble, self._plan = ensemble, plan
        self._described: dict[tuple[int, ...], tuple[tuple[int, ...], Tensor, Tensor | slice, Tensor]] = {}
        selective = [phase for phase in stage.phases if len(plan.models_in(phase)[: phase.draw]) < len(self.models)]
        if world.size > 1 and any(o.taps is not None for phase in selective for o in phase.objectives):
            raise UsageError("across ranks, a phase that reads features must run all members.")
        if world.size > 1 and share_weights([self.models[model] for model in self.active]):
            raise UsageError("models that share weights cannot be spread over ranks; make them members of one model.")

        own = [self.models[model] for model in self.own]
        looks_inside = any(o.taps is not None or o.input_gradients for phase in stage.phases for o in phase.objectives)
        together = all(plan.models_in(phase)[: phase.draw] == self.active for phase in stage.phases)
        elementwise = all(plan.optimizer_of(phase).elementwise for phase in stage.phases if phase.update == "members")
        self.may_replay = speed.replay and Recorder.serves(ensemble.device)
        self.group: MemberGroup
        if speed.compile and not looks_inside:
            self.group = CompiledGroup(own)
        elif speed.stack and own:
            needs = evolve(_needs(plan, stage, ensemble, own[0], rows), replay=self.may_replay)
            choose = choose_group if elementwise else choose_unstacked
            self.group = choose(own, needs) if together else choose_loop(own, needs)
        else:
            self.group = LoopGroup(own)

    def blocks(self) -> list[ParameterBlock]:
        """With the models' numbers in the whole ensemble. A weight that several share is there once."""
        distinct: dict[Tensor, ParameterBlock] = {}
        for block in self.group.blocks():
            distinct.setdefault(block.tensor, block._replace(members=tuple(self.own[place] for place in block.members)))
        return list(distinct.values())

    def blocks_of(self, models: Collection[int]) -> list[ParameterBlock]:
        """Those that these models use."""
        used = {block.tensor for block in self.group.blocks() if self.own[block.members[0]] in models}
        return [block for block in self.blocks() if block.tensor in used]

    def passes(self, models: tuple[int, ...], separable: bool, seed: int) -> Iterator[ActiveModels]:
        """What makes up one step. The plain loop runs separable models singly, to hold one's activations at a time."""
        here = models if self.world.size == 1 else tuple(model for model in models if model in self._share)
        loop = self.group if isinstance(self.group, LoopGroup) else None
        for part in [(model,) for model in here] if separable and loop else [here]:
            group = loop.only([self.models[model] for model in part]) if loop else self.group
            group.seed(derive_seed(seed, self.replicas.rank) if self.replicas.rank else seed, part)
            if separable or self.world.size == 1:
                yield self.describe(group, part)
            else:
                before = [model for model in models if model < self._share.start]
                start, total = len(self._plan.members_of(before)), len(self._plan.members_of(models))
                across = AcrossRanks(group, self.world, len(before), start, total, self._plan.coding.width)
                yield self.describe(across, models)

    def describe(self, group: MemberGroup, models: tuple[int, ...]) -> ActiveModels:
        if models not in self._described:
            members, place_of = self._plan.members_of(models), {model: n for n, model in enumerate(self.active)}
            on_device = partial(torch.tensor, dtype=torch.long, device=self._ensemble.device)
            places = [place_of[model] for model in models]
            member_places = [place_of[self._plan.model_of[member]] for member in members]
            # A slice spares the copy of a model's rows.
            own = slice(places[0], places[0] + 1) if len(places) == 1 else on_device(places)
            self._described[models] = members, on_device(members), own, on_device(member_places)
        return ActiveModels(group, models, *self._described[models])

    def modules_of(self, models: Sequence[int]) -> list[nn.Module]:
        """With the weights that they have now, if they are this rank's."""
        if set(models) & set(self.own):
            self.group.store()
        return [self.models[model] for model in models]

    def store(self) -> None:
        """Bring every model's module up to date, on every rank. Replicas get the first one's running statistics."""
        self.group.store()
        share_models(self._ensemble, self._everyone, () if self.replicas.rank else self.own)
        if self.replicas.rank:
            self.group.load()


def share_models(ensemble: Ensemble, world: World, own: Sequence[int]) -> None:
    """Every rank gets the weights of each rank's `own` models."""
    if world.size == 1:
        return
    weights = {key: tensor for m in own for key, tensor in prefixed(str(m), ensemble.models[m].state_dict()).items()}
    for models, tensors in world.collect(list(own), weights):
        for model in models:
            module = ensemble.models[model]
            load_weights(module, under(str(model), tensors), [module] if ensemble.learners[model].gradient_free else [])


class AcrossRanks(MemberGroup):
    """Gives the outputs of all `total` members that take part.

    Among them this rank's members begin at `start`, and its models at `first`.
    """

    def __init__(self, local: MemberGroup, world: World, first: int, start: int, total: int, width: int) -> None:
        super().__init__(local.members)
        self._local, self._world = local, world
        self._first, self._start, self._total, self._width = first, start, total, width

    def forward(self, inputs: Inputs) -> Tensor:
        if not self.members:
            rows = tensors_of(inputs)[0]
            return self.fill_in(rows.new_zeros(0, rows.shape[1], self._width, dtype=torch.float32))
        return self.fill_in(self._local.forward(self._own_rows(inputs)))

    def forward_tapped(self, inputs: Inputs, taps: Taps) -> tuple[Tensor, Features]:
        outputs, features = self._local.forward_tapped(self._own_rows(inputs), taps)
        return self.fill_in(outputs), features

    def fill_in(self, own: Tensor) -> Tensor:
        return self._world.fill_in(own, self._start, self._total)

    def add_up(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return self._world.add_up(tensors)

    def blocks(self) -> list[ParameterBlock]:
        return self._local.blocks()

    def _own_rows(self, inputs: Inputs) -> Inputs:
        own = slice(self._first, self._first + len(self.members))
        return inputs if count_rows(inputs) == 1 else take_rows(inputs, own)


def _needs(plan: Plan, stage: Stage, ensemble: Ensemble, model: nn.Module, rows: int) -> Needs:
    optimizers = [plan.optimizer_of(phase) for phase in stage.phases if phase.update == "members"]
    watched = any(controller.acts_after_steps or controller.stands_in for controller in stage.controllers)
    objectives = [objective for phase in stage.phases for objective in phase.objectives]
    requests = [objective.taps for objective in objectives if objective.taps is not None]
    with torch.no_grad():
        example = ensemble.model_inputs(ensemble.preprocessing.example())
    return Needs(
        device=ensemble.device,
        input_shape=ensemble.fixed_shape(example),
        rows=rows * plan.epochs_of(stage),
        training=True,
        bfloat16=uses_bfloat16(plan.train.precision, ensemble.device),
        unused_weights_shrink=not watched and all(optimizer.decays_in_proportion for optimizer in optimizers),
        taps=tuple(Taps(model, requests).layers),
        input_gradients=any(objective.input_gradients for objective in objectives),
        named_blocks=any(phase.rates for phase in stage.phases),
        values=tuple(name for phase in stage.phases for name in phase.values),
    )
