"""Where a run stands, and where that is kept."""

from collections.abc import Mapping
from typing import Any

import attrs
from torch import Tensor


@attrs.define(kw_only=True)
class State:
    """All that a checkpoint holds besides tensors, as plain JSON.

    within: the current stage's own.
    trained: the models that some phase has updated.
    """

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
