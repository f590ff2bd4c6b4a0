"""The weights that a stage will end with."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from ensemblekit.engine.state import prefixed, under
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.plan.actions import Validation
from ensemblekit.recipe.schema import Keep


class Keeper:
    """`state` is JSON that the keeper keeps up. Kept modules go by their names in the ensemble."""

    def __init__(self, ensemble: Ensemble, keep: Keep, active: Sequence[int], state: dict[str, Any]) -> None:
        self._ensemble, self._keep, self._active = ensemble, keep, active
        self._faults: dict[str, list[float]] = state.setdefault("faults", {})
        self._stopped: list[int] = state.setdefault("stopped", [])
        self._weights: dict[str, Mapping[str, Tensor]] = {}

    @property
    def all_stopped(self) -> bool:
        return set(self._active) <= set(self._stopped)

    def consider(self, validation: Validation | None) -> None:
        if validation is None or self._keep == "last":
            return
        running = [member for member in self._active if member not in self._stopped]
        if self._keep == "best":
            fault = [1 - (validation.accuracy or 0), validation.loss]
            faults = dict.fromkeys(["aggregator", *(f"members.{member}" for member in running)], fault)
        else:
            losses = validation.member_losses.tolist()
            faults = {f"members.{member}": [losses[member]] for member in running}
        for name, fault in faults.items():
            if name not in self._faults or fault <= self._faults[name]:
                self._remember(name, fault)

    def stop(self, member: int) -> None:
        self._stopped.append(member)
        if f"members.{member}" not in self._faults:
            self._remember(f"members.{member}", [])

    def restore(self) -> None:
        for name, weights in self._weights.items():
            self._module(name).load_state_dict(weights)

    def state_tensors(self) -> dict[str, Tensor]:
        return {key: tensor for name, kept in self._weights.items() for key, tensor in prefixed(name, kept).items()}

    def load_state_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        self._weights = {name: under(name, tensors) for name in self._faults}

    def _module(self, name: str) -> nn.Module:
        return self._ensemble.get_submodule(name)

    def _remember(self, name: str, fault: list[float]) -> None:
        self._faults[name] = fault
        self._weights[name] = {key: tensor.clone() for key, tensor in self._module(name).state_dict().items()}
