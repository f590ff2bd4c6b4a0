"""One phase's step: forward, objectives, backward, update."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from ensemblekit.aggregators.components import plain_aggregator
from ensemblekit.engine.devices import uses_bfloat16
from ensemblekit.engine.meter import LossMeter
from ensemblekit.engine.team import Team
from ensemblekit.engine.updater import Updater, check_rates
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.members.group import ParameterBlock
from ensemblekit.members.loop import LoopGroup
from ensemblekit.members.modes import set_mode
from ensemblekit.members.taps import Taps
from ensemblekit.objectives.step import Batch, Company, PhaseContext, Step
from ensemblekit.plan.plan import Phase, Plan
from ensemblekit.plan.schedules import Progress
from ensemblekit.seeds import derive_seed, generator, reseed


class PhaseRun:
    def __init__(self, phase: Phase, plan: Plan, ensemble: Ensemble, team: Team, seed: int) -> None:
        self._phase, self._plan, self._ensemble, self._team, self._seed = phase, plan, ensemble, team, seed
        self._device = ensemble.device
        self._candidates = phase.candidates(len(team.members))
        self._objectives = [(objective.name, objective.weight, objective.build()) for objective in phase.objectives]
        self._separable = all(objective.separable for objective in phase.objectives)
        self._clip = 1.0 if phase.unit_gradient else phase.clip or plan.train.clip
        aggregator = ensemble.aggregator
        if phase.update == "members" and (plan.aggregator.learned or plan.aggregator.fitted):
            aggregator = plain_aggregator(plan.coding).build(plan.coding).to(self._device)
        requests = [objective.taps for objective in phase.objectives if objective.taps is not None]
        self._context = PhaseContext(
            members=team.members,
            decoder=ensemble.decoder,
            aggregator=aggregator,
            loss=plan.loss.build(plan.coding),
            taps=Taps(team.members[self._candidates[0]], requests),
            bfloat16=uses_bfloat16(plan.train.precision, self._device),
        )

    @cached_property
    def updater(self) -> Updater:
        return Updater(self._blocks(), self._plan.optimizer_of(self._phase), self._phase.rates)

    def rate(self, at: Progress) -> float:
        return self._plan.schedule_of(self._phase).rate(self._plan.optimizer_of(self._phase).lr, at)

    def step(
        self, batch: Batch, at: Progress, rate_factor: float, meter: LossMeter, previous: list[Step]
    ) -> list[Step]:
        """Returns the steps that it made, whose outputs the next phase may reuse as `previous`."""
        phase, updater = self._phase, self.updater
        rate, seed = self.rate(at) * rate_factor, derive_seed(self._seed, at.step)
        active = self._draw_members(seed)
        if not phase.reuse_outputs:
            self._prepare_members(active, at)
        reseed(seed, self._device)
        steps = []
        for step, members in self._steps(batch, active, rate, seed, previous):
            total = None
            for name, weight, objective in self._objectives:
                loss = objective(step)
                meter.add(phase.name, name, members, loss)
                term = loss.sum() if weight == 1 else weight * loss.sum()
                total = term if total is None else total + term
            if total is not None and total.requires_grad:  # Another rank may hold all the members that take part.
                updater.backward(total)
            step.release()
            steps.append(step)
        if self._clip:
            updater.rescale_gradients(self._clip, only_down=not phase.unit_gradient)
        updater.step(rate)
        return steps

    def rehearse(self, batch: Batch) -> None:
        """Raise now, changing nothing, what the first step would raise. Members must be in eval mode."""
        phase, active = self._phase, self._candidates[: self._phase.draw]
        check_rates(self._blocks(), phase.rates)
        for name in phase.values:
            if not all(hasattr(self._team.members[member], name) for member in self._candidates):
                raise UsageError(f"its values set {name!r}, but the members have no such attribute.")
        group = LoopGroup([self._team.members[member] for member in active])
        step = self._step(Company(group, active, self._team.numbers(active)), batch, rate=1.0)
        if phase.update == "aggregator":
            step.outputs.detach_()
        for name, _, objective in self._objectives:
            loss = objective(step)
            if not isinstance(loss, Tensor) or loss.shape not in ((), (len(active),)):
                raise UsageError(f"the objective {name} must give a tensor of one loss, or of one for each member.")
            if not loss.requires_grad:
                raise UsageError(f"the objective {name} sends no gradient to the {phase.update}.")

    def _blocks(self) -> list[ParameterBlock]:
        if self._phase.update == "aggregator":
            return LoopGroup([self._ensemble.aggregator]).blocks()
        return [block for block in self._team.blocks() if block.members[0] in self._candidates]

    def _draw_members(self, seed: int) -> tuple[int, ...]:
        if self._phase.draw is None:
            return self._candidates
        places = torch.randperm(len(self._candidates), generator=generator(seed, "draw"))[: self._phase.draw]
        return tuple(sorted(self._candidates[place] for place in places.tolist()))

    def _prepare_members(self, active: tuple[int, ...], at: Progress) -> None:
        members = [self._team.members[member] for member in active]
        set_mode(members, self._phase.trains)
        for name, ramp in self._phase.values.items():
            value = ramp.value(at)
            for member in members:
                if getattr(member, name) != value:
                    setattr(member, name, value)

    def _steps(
        self, batch: Batch, active: tuple[int, ...], rate: float, seed: int, previous: list[Step]
    ) -> Iterator[tuple[Step, tuple[int, ...]]]:
        team = self._team
        if self._phase.update == "members":
            for company in team.passes(active, self._separable, seed):
                yield self._step(company, batch, rate), company.members
            return
        if not self._phase.reuse_outputs:
            previous = [self._step(company, batch, rate) for company in team.passes(active, False, seed)]
        with torch.no_grad():
            outputs = torch.cat([step.outputs for step in previous])
        if len(outputs) < len(active):
            outputs = team.world.fill_in(outputs, team.own.start, len(active))
        yield Step(self._context, Company(team.group, active, team.numbers(active)), batch, rate, outputs), active

    def _step(self, company: Company, batch: Batch, rate: float) -> Step:
        if len(company.members) < len(batch.inputs):
            batch = Batch(batch.inputs[company.numbers], batch.targets[company.numbers])
        return Step(self._context, company, batch, rate)
