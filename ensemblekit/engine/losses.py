"""The run's loss, for members and for the ensemble."""

import torch
from torch import Tensor

from ensemblekit.contracts.decoder import Decoder
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.plan import Plan


class RunLosses:
    def __init__(self, plan: Plan, decoder: Decoder) -> None:
        self._name, self._coding = plan.loss.name, plan.coding
        self._function = plan.loss.build(plan.coding)
        self._first = torch.zeros(1, dtype=torch.long, device=decoder.matrix.device)

    def of_members(self, outputs: Tensor, targets: Tensor, members: Tensor) -> Tensor:
        """Each row's (n, B), from outputs (n, B, K) and those members' own targets."""
        losses = self._function(outputs, targets, members)
        if losses.shape != outputs.shape[:2]:
            raise UsageError(
                f"the loss {self._name} must give a loss for each member and row, {tuple(outputs.shape[:2])}, but "
                f"gives shape {tuple(losses.shape)}. Leave the mean over rows to the engine."
            )
        return losses

    def of_ensemble(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Each row's (B,). Under a decomposition the run's loss is a binary one, so the task's own serves."""
        if self._coding.matrix is not None:
            return self._coding.task.losses(scores, targets)
        return self.of_members(scores[None], targets[None], self._first)[0]
