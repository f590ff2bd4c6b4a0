"""Where a run stands, and what it runs on."""

from collections.abc import Mapping
from typing import Any

import attrs
from torch import Tensor

from ensemblekit.data.splitting import Splits
from ensemblekit.engine.observer import Observer
from ensemblekit.engine.world import World
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.plan.plan import Plan


@attrs.define(kw_only=True)
class State:
    """All that a checkpoint holds besides tensors, as plain JSON. `within` is the current stage's own."""

    stage: int = 0
    within: dict[str, Any] = attrs.Factory(dict)
    seconds: float = 0.0
    trained: list[int] = attrs.Factory(list)
    history: list[dict[str, Any]] = attrs.Factory(list)
    notes: list[str] = attrs.Factory(list)


class Checkpoints:
    """Where the engine keeps its state. This one keeps nothing.

    Once `stopping` is set, the engine saves at the end of its step and raises KeyboardInterrupt.
    """

    stopping = False

    def load(self) -> tuple[State, dict[str, Tensor]] | None:
        return None

    def log(self, record: Mapping[str, Any]) -> None:
        """A new line of the history."""

    def due(self, *, epoch_ended: bool) -> bool:
        return False

    def save(self, state: State, tensors: Mapping[str, Tensor]) -> None:
        """Replace the last checkpoint."""


@attrs.frozen(kw_only=True)
class Job:
    ensemble: Ensemble
    plan: Plan
    splits: Splits
    seed: int
    observer: Observer
    world: World = attrs.Factory(World)

    def note(self, state: State, text: str) -> None:
        if text not in state.notes:
            state.notes.append(text)
            self.observer.note(text)


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}/"
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}
