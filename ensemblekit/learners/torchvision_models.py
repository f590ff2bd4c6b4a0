"""Fitting torchvision's classifiers to the data."""

from typing import Any

import torchvision
from torch import nn

from ensemblekit.errors import UsageError, suggest

# These would otherwise give further outputs in train mode, and rescale three channels of their own accord.
_WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")


def classifier(name: str, shape: tuple[int, int, int], outputs: int, small_stem: bool) -> nn.Module:
    known = torchvision.models.list_models(torchvision.models)
    if name not in known:
        raise UsageError(f"learner.model: torchvision has no classifier {name!r}. {suggest(name, known)}")
    channels, height, width = shape
    options: dict[str, Any] = {"num_classes": outputs}
    if name in _WITH_AUXILIARY_HEADS:
        options |= {"aux_logits": False, "init_weights": True}
    if name.startswith("vit_"):
        if small_stem or height != width:
            raise UsageError(f"{name} needs square images and the standard stem.")
        options["image_size"] = height
    try:
        model: nn.Module = torchvision.models.get_model(name, **options)
    except AssertionError as error:
        raise UsageError(f"{name} cannot take images of {height}x{width}: {error}") from None
    _fit_stem(model, channels, small_stem)
    for layer in model.modules():
        if isinstance(layer, nn.MaxPool2d) and layer.padding == 0:
            layer.ceil_mode = layer.ceil_mode or min(height, width) < 64  # Or small planes would shrink to nothing.
    return model


def _fit_stem(model: nn.Module, channels: int, small: bool) -> None:
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Conv2d | nn.MaxPool2d)]
    (name, old), (next_name, next_layer) = layers[0], layers[min(1, len(layers) - 1)]
    assert isinstance(old, nn.Conv2d)
    if old.in_channels == channels and not small:
        return
    geometry: Any = (3, 1, 1) if small else (old.kernel_size, old.stride, old.padding)
    new = nn.Conv2d(channels, old.out_channels, *geometry, bias=old.bias is not None)  # type: ignore[misc]
    nn.init.kaiming_normal_(new.weight, mode="fan_out", nonlinearity="relu")
    model.set_submodule(name, new)
    if small and isinstance(next_layer, nn.MaxPool2d):
        model.set_submodule(next_name, nn.Identity())
