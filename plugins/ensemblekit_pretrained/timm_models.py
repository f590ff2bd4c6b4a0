"""timm's classifiers."""

from collections.abc import Sequence
from typing import Any

import timm
from torch import nn

from ensemblekit import UsageError, suggest


def classifier(name: str, shape: tuple[int, int, int], outputs: int) -> nn.Module:
    return timm.create_model(name, in_chans=shape[0], num_classes=outputs, **_size(name, shape))


def backbone(name: str, shape: tuple[int, int, int]) -> nn.Module:
    return classifier(name, (3, *shape[1:]), 0)


def image_size(name: str) -> int:
    return int(_config(name).input_size[1])


def statistics(name: str) -> tuple[Sequence[float], Sequence[float]]:
    return _config(name).mean, _config(name).std


def load_weights(name: str, into: nn.Module, shape: tuple[int, int, int]) -> None:
    """timm resamples a fixed-size model's position embeddings to the images' size."""
    into.load_state_dict(timm.create_model(name, pretrained=True, num_classes=0, **_size(name, shape)).state_dict())


def _size(name: str, shape: tuple[int, int, int]) -> dict[str, Any]:
    return {"img_size": shape[1:]} if _config(name).fixed_input_size else {}


def _config(name: str) -> Any:
    """Only timm's own names pass: it would also take a hub address or a folder, which a recipe must not point to."""
    known = timm.list_models() + timm.list_pretrained()
    if name not in known:
        guess = suggest(name, known).partition("Allowed")[0]
        raise UsageError(f"learner.model: timm has no model {name!r}. {guess}timm.list_pretrained() lists them.")
    return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
