"""The standardisation that an image encoder was trained with."""

import torch
from torch import Tensor, nn

from ensemblekit import UsageError
from ensemblekit_pretrained.hub import model_settings


class Standardise(nn.Module):
    """From grey or RGB pixels (B, C, H, W) between 0 and 1 to RGB."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        if channels not in (1, 3):
            raise UsageError(f"a pretrained learner takes grey or RGB images, and these have {channels} channels.")
        self.register_buffer("mean", torch.zeros(3, 1, 1))
        self.register_buffer("deviation", torch.ones(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.deviation

    def load(self, model: str, family: str) -> None:
        if family == "timm":
            settings = model_settings(model, "config.json").get("pretrained_cfg", {})
            mean, deviation = settings.get("mean", (0.485, 0.456, 0.406)), settings.get("std", (0.229, 0.224, 0.225))
        elif (settings := model_settings(model, "preprocessor_config.json")).get("do_normalize", True):
            mean, deviation = settings.get("image_mean", 0.5), settings.get("image_std", 0.5)
        else:
            return
        self.mean.copy_(torch.tensor(mean).view(-1, 1, 1))
        self.deviation.copy_(torch.tensor(deviation).view(-1, 1, 1))
