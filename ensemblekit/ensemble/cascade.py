"""Stopping at the first members that are confident enough."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.members.modes import evaluating


class Cascade:
    """A row leaves once the mean probability of the members so far reaches `confidence` for some class.

    Rows that never do get the whole ensemble's answer. `saved` is the share of members' passes that were not needed.
    """

    def __init__(self, ensemble: Ensemble, confidence: float) -> None:
        if ensemble.coding.kind != "logits":
            raise UsageError("stopping early needs members that each give probabilities of all classes.")
        if not 0 < confidence <= 1:
            raise UsageError(f"the confidence to stop at is {confidence}. Allowed: above 0 and at most 1.")
        self._ensemble, self._confidence = ensemble, confidence
        self._rows = self._passes = 0

    @property
    def saved(self) -> float:
        return 1 - self._passes / (self._rows * len(self._ensemble.members)) if self._rows else 0.0

    def stream(self, inputs: Any) -> Iterator[Tensor]:
        """Probabilities (B, C) for raw inputs, a batch at a time."""
        ensemble = self._ensemble
        for prepared in ensemble.preprocessing.prepare(inputs, ensemble.batch_size):
            with evaluating([ensemble]):
                answers = self._answer(ensemble.preprocessing(prepared.to(ensemble.device)))
            yield answers

    def _answer(self, inputs: Tensor) -> Tensor:
        members = self._ensemble.members
        outputs = torch.empty(len(members), len(inputs), self._ensemble.coding.width, device=inputs.device)
        answers, unsure = torch.zeros_like(outputs[0]), torch.arange(len(inputs), device=inputs.device)
        self._rows += len(inputs)
        for done, member in enumerate(members, 1):
            self._passes += len(unsure)
            outputs[done - 1, unsure] = member(inputs[unsure])
            answers[unsure] += (outputs[done - 1, unsure].softmax(1) - answers[unsure]) / done
            if done < len(members) and not len(unsure := unsure[answers[unsure].amax(1) < self._confidence]):
                return answers
        answers[unsure] = self._ensemble.answer(outputs[:, unsure])
        return answers
