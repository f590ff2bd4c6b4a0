"""The weights that a stage will end with."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from ensemblekit.contracts.controller import Validation
from ensemblekit.contracts.train import Keep
from ensemblekit.engine.held_out import HeldOut
from ensemblekit.engine.job import Job
from ensemblekit.model.files import prefixed, under


class BestWeights:
    """`state` is JSON that it keeps up. Kept modules go by their names in the ensemble."""

    def __init__(self, job: Job, held_out: HeldOut, keep: Keep, active: Sequence[int], state: dict[str, Any]) -> None:
        self._job, self._held_out, self._keep, self._active, self._state = job, held_out, keep, active, state
        self._faults: dict[str, list[float]] = state.setdefault("faults", {})
        self._stopped: list[int] = state.setdefault("stopped", [])
        self._weights: dict[str, Mapping[str, Tensor]] = {}

    @property
    def settled(self) -> bool:
        """Whether further epochs are of no use: all models have stopped, or patience has run out."""
        patience = self._job.plan.train.patience or math.inf
        return set(self._active) <= set(self._stopped) or self._state.get("epochs_since_best", 0) >= patience

    def consider(self, validation: Validation | None) -> None:
        if validation is None or self._keep == "last":
            return
        plan, improved = self._job.plan, False
        running = [model for model in self._active if model not in self._stopped]
        if self._keep == "best":
            first = 1 - (validation.accuracy or 0) if validation.metric is None else validation.error
            faults = {name: [first, validation.loss] for name in ["aggregator", *map(_name, running)]}
        else:
            errors = self._held_out.member_errors(validation)
            faults = {_name(m): [statistics.fmean(errors[own] for own in plan.members_of([m]))] for m in running}
        for name, fault in faults.items():
            improved |= name not in self._faults or fault < self._faults[name]
            if name not in self._faults or fault <= self._faults[name]:
                self._remember(name, fault)
        self._state["epochs_since_best"] = 0 if improved else self._state.get("epochs_since_best", 0) + 1

    def stop(self, model: int) -> None:
        self._stopped.append(model)
        if _name(model) not in self._faults:
            self._remember(_name(model), [])

    def restore(self) -> None:
        for name, weights in self._weights.items():
            self._job.ensemble.get_submodule(name).load_state_dict(weights)

    def state_dict(self) -> dict[str, Tensor]:
        return {key: tensor for name, kept in self._weights.items() for key, tensor in prefixed(name, kept).items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        self._weights = {name: under(name, tensors) for name in self._faults}

    def _remember(self, name: str, fault: list[float]) -> None:
        self._faults[name] = fault
        weights = self._job.ensemble.get_submodule(name).state_dict()
        self._weights[name] = {key: tensor.clone() for key, tensor in weights.items()}


def _name(model: int) -> str:
    return f"models.{model}"
