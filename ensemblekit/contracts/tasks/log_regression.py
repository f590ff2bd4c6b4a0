"""Amounts whose errors count in proportion to their size."""

from typing import Self

import attrs
from torch import Tensor

from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.tasks.regression import Regression


@attrs.frozen(kw_only=True)
class LogRegression(Regression):
    """Members learn log(1 + value), and `offset` and `scale` are of that. Answers are values again, and not below 0."""

    kind = "log_regression"
    headline = ("rmsle", "rmse", "mae", "r2")

    @property
    def units(self) -> None:
        return None

    def __str__(self) -> str:
        return f"{Regression.__str__(self)} on a logarithmic scale"

    def fitted_to(self, targets: Tensor) -> Self:
        if targets.min() < 0:
            raise UsageError(f"a logarithmic scale needs targets of 0 or more, and one is {targets.min().item():,.6g}.")
        return Regression.fitted_to(self, targets.log1p())

    def training_targets(self, targets: Tensor) -> Tensor:
        return Regression.training_targets(self, targets.clamp_min(0).log1p())

    def in_units(self, outputs: Tensor) -> Tensor:
        # onnxruntime has no expm1.
        return Regression.in_units(self, outputs).clamp_min(0).exp() - 1

    def answer(self, scores: Tensor, temperature: Tensor) -> Tensor:
        return self.in_units(scores).squeeze(1)

    def uncertainty(self, outputs: Tensor | None, scores: Tensor, temperature: Tensor) -> dict[str, Tensor]:
        return {} if outputs is None else {"spread": self.in_units(outputs).std(0, correction=0).squeeze(-1)}

    def member_rows(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"squared_error": (self.in_units(outputs) - targets.reshape(len(targets), -1)).square().mean(2)}

    def badness(self, answers: Tensor, targets: Tensor) -> Tensor:
        return Regression.badness(self, answers.log1p(), targets.clamp_min(0).log1p())
