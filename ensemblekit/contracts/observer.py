"""Watching a run."""

from collections.abc import Mapping
from typing import Any


class Observer:
    """Is told what happens, and changes nothing. Override what you need."""

    def run_started(self, name: str) -> None:
        """The next of a comparison's runs."""

    def note(self, text: str) -> None:
        """Something that the user should know about the run."""

    def trunk_progressed(self, done: int, rows: int) -> None:
        """So many rows of a part of the data have been through the frozen trunks."""

    def stage_started(self, name: str, how: str) -> None:
        """`how` says which member group and device run it."""

    def progressed(self, done: float, epoch: int, epochs: int, losses: Mapping[str, float]) -> None:
        """`done` is the share of the whole run's work; `losses` are the current epoch's means so far."""

    def epoch_ended(self, record: Mapping[str, Any]) -> None:
        """`record` is a line of the history."""
