"""Fitting torchvision's classifiers to the data."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import torchvision
from torch import nn

from ensemblekit import UsageError, suggest

# These would otherwise give further outputs in train mode. Their trained weights expect a rescaled input.
_WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")


def classifier(name: str, shape: tuple[int, int, int], outputs: int, small_stem: bool = False) -> nn.Module:
    _check_name(name)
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
    return model


def backbone(name: str, shape: tuple[int, int, int]) -> nn.Module:
    """The ImageNet classifier without its last layer."""
    model = classifier(name, (3, *shape[1:]), 1000)
    *_, last = (key for key, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d))
    model.set_submodule(last, nn.Identity())
    if name in _WITH_AUXILIARY_HEADS:
        model.transform_input = True  # type: ignore[assignment]
    return model


def image_size(name: str) -> int:
    return int(_weights(name).transforms().crop_size[0])


def statistics(name: str) -> tuple[Sequence[float], Sequence[float]]:
    transforms = _weights(name).transforms()
    return transforms.mean, transforms.std


def load_weights(name: str, into: nn.Module, shape: tuple[int, int, int]) -> None:
    with contextlib.redirect_stdout(io.StringIO()):  # torch names the download unasked.
        trained = torchvision.models.get_model(name, weights=_weights(name), progress=False).state_dict()
    if name.startswith("vit_"):
        trained = torchvision.models.vision_transformer.interpolate_embeddings(shape[1], into.patch_size, trained)
    into.load_state_dict({key: trained[key] for key in into.state_dict()})


def _weights(name: str) -> Any:
    _check_name(name)
    return torchvision.models.get_model_weights(name).DEFAULT


def _check_name(name: str) -> None:
    known = torchvision.models.list_models(torchvision.models)
    if name not in known:
        raise UsageError(f"learner.model: torchvision has no classifier {name!r}. {suggest(name, known)}")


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
