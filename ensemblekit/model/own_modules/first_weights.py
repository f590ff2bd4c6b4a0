"""The weights that members made from one module start with.

Weights that are still a random draw are drawn anew for each member, and all others are kept. Where that cannot be
told, the caller is asked.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import torch
from torch import Tensor, nn

from ensemblekit.contracts.errors import UsageError

_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.modules.batchnorm._NormBase)
_AFFINE = (nn.Linear, nn.modules.conv._ConvNd)
_TRAINED = "_trained_by_ensemblekit"
# An initialisation writes to a tensor a few times, and training at every step.
_MOST_WRITES_OF_AN_INITIALISATION = 12
_FEWEST_NUMBERS_OF_A_DRAW = 8


def mark_trained(models: Iterable[nn.Module]) -> None:
    for model in models:
        setattr(model, _TRAINED, True)


def choose_weights(first: nn.Module, second: nn.Module, copies: int) -> tuple[str, list[str]]:
    """A value of `OwnModule.weights`, and notes. The modules are what the source gave at two calls."""
    pairs = zip(first.parameters(), second.parameters(), strict=True)
    if not all(nn.parameter.is_lazy(one) or torch.equal(one, other) for one, other in pairs):
        return "own", []
    if _is_trained(first):
        if copies == 1:
            return "own", []
        return "backbone", ["The module is pretrained, so members keep its weights under new last linear layers."]

    verdicts = {name: _verdict(layer, first) for name, layer in _layers(first)}
    unclear = [name for name, verdict in verdicts.items() if verdict == "unclear"]
    if copies == 1 and unclear:
        return "own", []
    if copies > 1 and (unclear or "drawn" not in verdicts.values()):
        whose = f"its layer {unclear[0]!r}" if unclear and unclear[0] else "it"
        raise UsageError(
            f"the module's weights may be trained or not: those of {whose} are not as torch draws them. Pass "
            "pretrained=True to keep them under new last layers, or pretrained=False to draw new ones. Or pass a "
            "function that builds the module, and each member is what it gives."
        )
    drawn = [first.get_submodule(name) for name, verdict in verdicts.items() if verdict == "drawn"]
    if any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in drawn):
        return "drawn", ["The module's embeddings look random, so members draw their own. pretrained=True keeps them."]
    return "drawn", []


def start_weights(module: nn.Module, weights: str, narrower: int | None, outputs: int) -> None:
    """`narrower` is a number of outputs that serves as well as `outputs`, if there is one."""
    with torch.no_grad():
        if weights == "fresh":
            _reset(module)
        elif weights == "backbone":
            _replace_classifier(module, narrower, outputs)
        elif weights == "drawn":
            for layer in [layer for _, layer in _layers(module) if _verdict(layer, module) == "drawn"]:
                for parameter in _parameters(layer):
                    _draw_like(parameter)


def _layers(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    return ((name, layer) for name, layer in module.named_modules() if "parametrizations" not in name.split("."))


def _parameters(layer: nn.Module) -> list[nn.Parameter]:
    """Those that train and may hold a draw. A weight norm's lengths follow from the draw, and are none themselves."""
    named = dict(layer.named_parameters(recurse=False))
    if isinstance(inner := getattr(layer, "parametrizations", None), nn.Module):
        named |= dict(inner.named_parameters())
    return [
        parameter
        for name, parameter in named.items()
        if parameter.requires_grad and not name.endswith(("_g", "original0"))
        if nn.parameter.is_lazy(parameter) or parameter.numel() == 1 or not _is_constant(parameter)
    ]


def _verdict(layer: nn.Module, module: nn.Module) -> Literal["drawn", "kept", "unclear"]:
    parameters = _parameters(layer)
    if any(map(nn.parameter.is_lazy, parameters)):
        return "drawn"
    matrices = [parameter for parameter in parameters if parameter.dim() > 1]
    if not matrices or isinstance(layer, _NORMS):
        return "kept"
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        return "drawn" if _fits(layer.weight[layer.weight.any(1)], _normal) else "kept"
    random = all(_fits(own / own.square().mean().sqrt(), _normal, _uniform) for own in matrices)
    if not isinstance(layer, (*_AFFINE, nn.RNNBase, nn.RNNCellBase)):
        return "drawn" if random and min(map(Tensor.numel, matrices)) >= _FEWEST_NUMBERS_OF_A_DRAW else "kept"

    bound = (matrices[0][0].numel() if isinstance(layer, _AFFINE) else layer.hidden_size) ** -0.5
    if all(own.abs().max() <= 1.0001 * bound and _fits(own * 3**0.5 / bound, _uniform) for own in parameters):
        return "drawn"
    # Another scheme of initialisation. Training would have moved the biases, or else the norms that stand for them.
    biases = [own for name, own in layer.named_parameters(recurse=False) if name.startswith("bias")]
    norms = [norm for norm in module.modules() if isinstance(norm, _NORMS) and norm.weight is not None]
    unmoved = biases or [norm.weight for norm in norms]
    return "drawn" if random and unmoved and all(map(_is_unmoved, unmoved)) else "unclear"


def _is_trained(module: nn.Module) -> bool:
    if getattr(module, _TRAINED, False):
        return True
    weights = [own for own in module.parameters() if not nn.parameter.is_lazy(own)]
    if any(own._version > _MOST_WRITES_OF_AN_INITIALISATION for own in weights):
        return True
    for norm in module.modules():
        if isinstance(norm, _NORMS) and norm.weight is not None and not _is_constant(norm.weight):
            bias = getattr(norm, "bias", None)  # Some schemes draw a norm's weight, and none its bias.
            if bias is None or not _is_constant(bias):
                return True
    return False


def _is_constant(tensor: Tensor) -> bool:
    return nn.parameter.is_lazy(tensor) or bool((tensor == tensor.flatten()[:1]).all())


def _is_unmoved(tensor: Tensor) -> bool:
    return _is_constant(tensor) and (nn.parameter.is_lazy(tensor) or tensor.numel() > 1 or tensor.item() in (0, 1))


def _normal(values: Tensor) -> Tensor:
    return torch.special.ndtr(values)  # type: ignore[no-any-return]


def _uniform(values: Tensor) -> Tensor:
    return (values / 12**0.5 + 0.5).clamp(0, 1)


def _fits(values: Tensor, *distributions: Callable[[Tensor], Tensor]) -> bool:
    """Whether they pass for draws of one of these, each of variance 1, by Kolmogorov and Smirnov's distance."""
    sample = values.detach().flatten()[:: values.numel() // 5003 | 1].cpu().float().sort().values
    shares = (torch.arange(len(sample)) + 0.5) / len(sample)
    limit = 2.5 / max(len(sample), 1) ** 0.5 + 0.01
    return any(bool(((below(sample) - shares).abs() < limit).all()) for below in distributions)


def _draw_like(parameter: nn.Parameter) -> None:
    """The same sizes in new places and with new signs, which keeps any scheme's spread. Padding rows stay zero."""
    if not nn.parameter.is_lazy(parameter):
        sizes = parameter[parameter != 0]
        parameter[parameter != 0] = sizes[torch.randperm(len(sizes))] * (2 * torch.randint(2, sizes.shape) - 1)


def _reset(module: nn.Module) -> None:
    before = {own: own.clone() for own in module.parameters() if not nn.parameter.is_lazy(own)}
    for layer in reversed(list(module.modules())):  # A parent's own scheme comes after its layers'.
        if reset := getattr(layer, "reset_parameters", None) or getattr(layer, "_reset_parameters", None):
            reset()
    for _, layer in _layers(module):
        for parameter in _parameters(layer):
            if parameter in before and parameter.dim() > 1 and torch.equal(parameter, before[parameter]):
                _draw_like(parameter)


def _replace_classifier(module: nn.Module, narrower: int | None, outputs: int) -> None:
    linear = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    if not linear:
        raise UsageError("a pretrained module needs a last linear layer, to be replaced by a new classifier.")
    last = linear[-1]
    if isinstance(last, nn.LazyLinear):
        return
    if "weight" not in dict(last.named_parameters(recurse=False)):  # It is under a weight or spectral norm.
        _reset(last)
        return
    width = last.out_features if last.out_features == narrower else outputs
    new = nn.Linear(last.in_features, width, dtype=last.weight.dtype)
    last.weight, last.bias, last.out_features = new.weight, new.bias, new.out_features
