"""A pretrained backbone under a new classifier."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from ensemblekit import UsageError


class FineTuned(nn.Module):
    """Takes grey or RGB pixels from 0 to 1. The share `frozen` of the backbone's first parameters never trains."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        shape: tuple[int, int, int],
        outputs: int,
        statistics: tuple[Sequence[float], Sequence[float]],
        frozen: float,
    ) -> None:
        super().__init__()
        if shape[0] not in (1, 3):
            raise UsageError(f"a pretrained learner takes grey or RGB images, and these have {shape[0]} channels.")
        for name, values in zip(("mean", "deviation"), statistics, strict=True):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1))
        self.shape = shape
        self.backbone = backbone.eval()
        parameters = list(backbone.parameters())
        for parameter in parameters[: round(frozen * len(parameters))]:
            parameter.requires_grad_(False)
        with torch.no_grad():
            self.classifier = nn.Linear(self._features(torch.zeros(1, *shape)).shape[1], outputs)
        self.train()

    def forward(self, pixels: Tensor) -> Tensor:
        scores: Tensor = self.classifier(self._features(pixels))
        return scores

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps the statistics that it came with; small batches of a small set would spoil them."""
        super().train(mode)
        for layer in self.backbone.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.eval()
        return self

    def _features(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.backbone((pixels - self.mean) / self.deviation)
        return features
