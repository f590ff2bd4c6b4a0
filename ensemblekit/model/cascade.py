"""Stopping at the first members that are confident enough."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.inputs import Inputs, count_rows, take_rows
from ensemblekit.model.backends.loop import LoopGroup
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.model.modes import evaluating


class Cascade:
    """A row asks one model after another, and leaves once the members' mean probability so far reaches `confidence`.

    Rows that never do get the whole ensemble's answer. `saved` is the share of members' passes that were not needed.
    """

    def __init__(self, ensemble: Ensemble, confidence: float) -> None:
        if not (ensemble.whole_members and ensemble.coding.task.exclusive):
            raise UsageError("stopping early needs members that each give probabilities of all classes.")
        if not 0 < confidence <= 1:
            raise UsageError(f"the confidence to stop at is {confidence}. Allowed: above 0 and at most 1.")
        self._ensemble, self._confidence = ensemble, confidence
        self._rows = self._passes = 0

    @property
    def saved(self) -> float:
        return 1 - self._passes / (self._rows * len(self._ensemble.models)) if self._rows else 0.0

    def stream(self, inputs: Any) -> Iterator[Tensor]:
        """Probabilities (B, C) for raw inputs, a batch at a time."""
        ensemble = self._ensemble
        for prepared in ensemble.prepare(inputs):
            with evaluating([ensemble]):
                answers = self._answer(ensemble.model_inputs(prepared))
            yield answers

    def _answer(self, inputs: Inputs) -> Tensor:
        coding, rows, done = self._ensemble.coding, count_rows(inputs), 0
        outputs = self._ensemble.temperature.new_empty(coding.members, rows, coding.width)
        answers, unsure = torch.zeros_like(outputs[0]), torch.arange(rows, device=outputs.device)
        self._rows += rows
        for model in self._ensemble.models:
            self._passes += len(unsure)
            own = LoopGroup([model]).forward(take_rows(take_rows(inputs, unsure), None))
            outputs[done : done + len(own), unsure] = own
            answers[unsure] = (done * answers[unsure] + own.softmax(2).sum(0)) / (done + len(own))
            done += len(own)
            if done < coding.members and not len(unsure := unsure[answers[unsure].amax(1) < self._confidence]):
                return answers
        answers[unsure] = self._ensemble.answer(outputs[:, unsure])
        return answers
