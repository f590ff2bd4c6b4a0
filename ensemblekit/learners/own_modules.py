"""Learners made of a caller's own modules."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor, nn

from ensemblekit.components.base import component
from ensemblekit.components.kinds import Learner
from ensemblekit.errors import UsageError
from ensemblekit.members.modes import evaluating
from ensemblekit.recipe.options import UNSAVED

Module = nn.Module | Callable[..., nn.Module]
Modules = Module | Sequence[Module]

_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.modules.batchnorm._NormBase)


@component
class OwnModule(Learner):
    """A module, a class or a factory. A saved model holds its options, but not `source`, which is code.

    weights: what a member does with the module's: "own" keeps them, "fresh" draws new ones, "backbone" keeps all but
        the last linear layer's, and "auto" picks by whether they look trained.
    whole_numbers: the inputs are token ids.
    """

    name = "module"

    source: Any = attrs.field(default=None, eq=False, repr=False, metadata=UNSAVED)
    weights: str = "auto"
    whole_numbers: bool = False
    regression: bool = False

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        module = self.make(input_shape, outputs)
        weights = self.choose_weights(input_shape, outputs) if self.weights == "auto" else self.weights
        if weights == "fresh":
            _draw_new_weights(module)
        elif weights == "backbone":
            _replace_classifier(module, outputs)
        probe = torch.zeros(2, *input_shape, dtype=torch.long) if self.whole_numbers else torch.randn(2, *input_shape)
        return _giving_scores(module, probe, outputs, self.regression)

    def make(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        """A factory may take no argument, or the input shape and the number of outputs."""
        if isinstance(self.source, nn.Module):
            return copy.deepcopy(self.source).cpu().float()
        options = inspect.signature(self.source).parameters.values()
        needed = [p.name for p in options if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        if needed and (len(needed) != 2 or inspect.isclass(self.source)) and needed != ["input_shape", "outputs"]:
            raise UsageError(f"the learner needs the arguments {', '.join(needed)}; pass a lambda that gives them.")
        module = self.source(input_shape, outputs) if needed else self.source()
        if not isinstance(module, nn.Module):
            raise UsageError(f"the learner gave a {type(module).__name__}, not a torch module.")
        return copy.deepcopy(module).cpu().float()

    def choose_weights(self, input_shape: tuple[int, ...], outputs: int) -> str:
        first, second = (list(self.make(input_shape, outputs).parameters()) for _ in range(2))
        if any(isinstance(p, nn.UninitializedParameter) for p in first):
            return "own"
        # A factory of pretrained backbones gives a new classifier each time, and that is kept too.
        if not all(map(torch.equal, first, second)):
            return "own"
        return "backbone" if _looks_trained(self.make(input_shape, outputs)) else "fresh"


def own_learners(modules: Modules | None) -> list[OwnModule]:
    if modules is None:
        return []
    return [OwnModule(source=module) for module in (modules if isinstance(modules, list | tuple) else [modules])]


class Scores(nn.Module):
    """Undoes a module's last softmax or sigmoid, and spreads one logit over two classes."""

    def __init__(self, module: nn.Module, squashing: str | None, two_classes: bool) -> None:
        super().__init__()
        self.module, self._squashing, self._two_classes = module, squashing, two_classes

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.module(inputs)
        outputs = outputs[:, None] if outputs.dim() == 1 else outputs
        if self._squashing == "softmax":
            outputs = outputs.clamp_min(1e-30).log()
        elif self._squashing == "sigmoid":
            outputs = outputs.logit(eps=1e-7)
        return torch.cat([torch.zeros_like(outputs), outputs], 1) if self._two_classes else outputs


def _giving_scores(module: nn.Module, probe: Tensor, outputs: int, regression: bool) -> nn.Module:
    with evaluating([module]), torch.enable_grad():
        result = module(probe.requires_grad_(probe.is_floating_point()))
    if not isinstance(result, Tensor) or result.dim() not in (1, 2):
        return module  # It is refused, with its shape, when the member is built.
    width, squashing = result[0].numel(), _last_squashing(result)
    if squashing and (regression or (squashing == "softmax" and width == 1)):
        raise UsageError(f"the module ends in a {squashing}, so it cannot give the values that are asked of it.")
    two_classes = width == 1 and outputs == 2
    return Scores(module, squashing, two_classes) if squashing or two_classes or result.dim() == 1 else module


def _last_squashing(result: Tensor) -> str | None:
    if result.dim() == 2 and (result >= 0).all() and torch.allclose(result.sum(1), torch.ones(len(result))):
        return "softmax"
    operation: Any = result.grad_fn
    while operation and any(word in operation.name() for word in ("View", "queeze", "Select", "Reshape", "Clone")):
        operation = operation.next_functions[0][0]
    return "sigmoid" if operation and operation.name().startswith("Sigmoid") else None


def _looks_trained(module: nn.Module) -> bool:
    """Training leaves marks that no usual initialisation does."""
    if any(not parameter.requires_grad for parameter in module.parameters()):
        return True
    for layer in module.modules():
        if isinstance(layer, _NORMS) and layer.weight is not None and layer.weight.unique().numel() > 1:
            return True
        if isinstance(layer, nn.Linear | nn.modules.conv._ConvNd) and layer.bias is not None:
            bound = layer.weight[0].numel() ** -0.5 * 1.0001
            if layer.bias.unique().numel() > 1 and max(layer.weight.abs().max(), layer.bias.abs().max()) > bound:
                return True
    return False


def _draw_new_weights(module: nn.Module) -> None:
    for layer in reversed(list(module.modules())):  # A parent's own scheme comes after its layers'.
        reset = getattr(layer, "reset_parameters", None) or getattr(layer, "_reset_parameters", None)
        if reset:
            reset()
            continue
        for parameter in layer.parameters(recurse=False):
            parameter.data = parameter.data.flatten()[torch.randperm(parameter.numel())].view(parameter.shape)


def _replace_classifier(module: nn.Module, outputs: int) -> None:
    linear = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    if not linear:
        raise UsageError("a pretrained module needs a last linear layer, to be replaced by a new classifier.")
    last = linear[-1]
    new = nn.Linear(last.in_features, 1 if last.out_features == 1 and outputs == 2 else outputs)
    last.weight, last.bias, last.out_features = new.weight, new.bias, new.out_features
