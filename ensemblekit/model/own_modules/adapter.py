"""Between the engine and a caller's module: how it takes its inputs, and what its outputs mean."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.inputs import Inputs, Shape, call_module, inputs_from, map_inputs, run_model, scores_in
from ensemblekit.model.modes import evaluating

# By the names of autograd's nodes.
_RESHAPING = ("View", "queeze", "Select", "Reshape", "Clone", "Slice", "ToCopy")
_ABOVE_ZERO = ("Softplus", "Relu", "ExpBackward", "Abs")
_BOUNDED = ("Sigmoid", "Tanh", "Hardtanh", "Hardsigmoid", "Clamp", "Elu", "Softmax")


class Adapter(nn.Module):
    """Gives raw scores of a module that needs help with its inputs or its outputs.

    passing: "whole" gives the module one tuple or dict; a list of names gives it those inputs by name.
    squashing: its last step, which is undone.
    two_classes: its one logit is spread over two classes.
    gain, shift: they make standardised values of its outputs.
    """

    gain: Tensor | None
    shift: Tensor | None

    def __init__(
        self,
        module: nn.Module,
        *,
        passing: Literal["whole"] | list[str] | None = None,
        double: bool = False,
        squashing: str | None = None,
        two_classes: bool = False,
        gain: Tensor | None = None,
        shift: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.module = module
        self._passing, self._double, self._squashing, self._two_classes = passing, double, squashing, two_classes
        self.register_buffer("gain", gain)
        self.register_buffer("shift", shift)

    def forward(self, *positional: Inputs, **named: Inputs) -> Tensor:
        outputs = run_model(self.call, inputs_from(positional, named))
        if self._squashing == "softmax":
            outputs = outputs.clamp_min(1e-30).log()
        elif self._squashing == "sigmoid":
            outputs = outputs.logit(eps=1e-7)
        if self.gain is not None and self.shift is not None:
            outputs = outputs * self.gain + self.shift
        if self._two_classes:
            outputs = torch.cat([torch.zeros_like(outputs), outputs], 1)
        return outputs.float() if self._double else outputs

    def call(self, *positional: Inputs, **named: Inputs) -> Any:
        """All that the module returns."""
        inputs = inputs_from(positional, named)
        if self._double:
            inputs = map_inputs(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor, inputs)
        if self._passing is None or not isinstance(inputs, dict):
            return call_module(self.module, inputs)
        if self._passing == "whole":
            return self.module(tuple(inputs.values()) if positional else inputs)
        return self.module(**{name: inputs[name] for name in self._passing})


def passing_for(module: nn.Module, shape: Shape) -> Literal["whole"] | list[str] | None:
    """How several inputs fit the arguments of `forward`; None if they do as they are."""
    if not isinstance(shape, dict):
        return None
    options = inspect.signature(module.forward).parameters.values()
    if any(option.kind in (option.VAR_POSITIONAL, option.VAR_KEYWORD) for option in options):
        return None
    names = [option.name for option in options]
    required = {option.name for option in options if option.default is option.empty}
    if required <= shape.keys() and (taken := [name for name in shape if name in names]):
        return None if len(taken) == len(shape) else taken
    if len(names) < len(shape) and len(required) == 1:
        return "whole"
    if all(name.isdecimal() for name in shape) and len(required) <= len(shape) <= len(names):
        return None
    raise UsageError(f"the rows have the inputs {', '.join(shape)}, and the module's forward takes {', '.join(names)}.")


def adapted(
    module: nn.Module,
    input_shape: Shape,
    outputs: int,
    *,
    types: Mapping[str, str],
    exclusive: bool,
    units: tuple[Sequence[float], Sequence[float]] | None,
    double: bool,
) -> nn.Module:
    """The module itself if it gives raw scores for the inputs as they come.

    units: in regression, the targets' offset and scale. Without any, outputs are standardised values as they are.
    """
    plain = Adapter(module, passing=(passing := passing_for(module, input_shape)), double=double)
    with evaluating([module]), torch.enable_grad():
        result = scores_in(call_module(plain.call, _probe(input_shape, types)))
    if not isinstance(result, Tensor) or result.dim() not in (1, 2):
        return module  # It is refused, with its shape, when the model is built.

    width, last = result[0].numel(), _last_step(result)
    squashing = gain = shift = None
    if units is None:
        adds_up_to_1 = result.dim() == 2 and (result >= 0).all() and (result.sum(1) - 1).abs().max() < 1e-5
        squashing = "sigmoid" if last.startswith("Sigmoid") else "softmax" if adds_up_to_1 else None
    if (squashing == "softmax" and not exclusive) or (last.startswith("Softmax") and width == 1):
        raise UsageError("the module ends in a softmax, so it cannot give the values that are asked of it.")
    if units and units[1] and (unit := _own_unit(result, last, *units)) is not None:
        offset, scale = (torch.tensor(own, dtype=torch.float64) for own in units)
        gain, shift = (unit / scale).float(), (-offset / scale).float()
    two_classes = exclusive and width == 1 and outputs == 2
    if not (passing or double or squashing or two_classes or gain is not None or result.dim() == 1):
        return module
    return Adapter(
        module, passing=passing, double=double, squashing=squashing, two_classes=two_classes, gain=gain, shift=shift
    )


def _probe(shape: Shape, types: Mapping[str, str], path: str = "") -> Inputs:
    if isinstance(shape, dict):
        return {name: _probe(own, types, f"{path}/{name}") for name, own in shape.items()}
    if types.get(path, "float32") != "float32":
        return torch.ones(2, *shape, dtype=getattr(torch, types[path]))
    return torch.randn(2, *shape, dtype=torch.float32).requires_grad_()


def _last_step(result: Tensor, passing_over: Sequence[str] = ()) -> str:
    """The name of the last operation that did more than rearrange numbers."""
    step: Any = result.grad_fn
    while step and any(word in step.name() for word in (*_RESHAPING, *passing_over)):
        sources = [source for source, _ in step.next_functions if source]
        if len(sources) != 1:
            break
        step = sources[0]
    return step.name() if step else ""


def _own_unit(result: Tensor, last: str, offset: Sequence[float], scale: Sequence[float]) -> Tensor | None:
    """What an output of 1 stands for in the target's units, if outputs have a bound that centring would move."""
    if last.startswith(_ABOVE_ZERO):
        return torch.tensor(list(map(math.hypot, offset, scale)), dtype=torch.float64)
    before_constants = _last_step(result, ("AddBackward", "SubBackward", "Rsub", "MulBackward", "DivBackward", "Neg"))
    return torch.ones(len(scale), dtype=torch.float64) if before_constants.startswith(_ABOVE_ZERO + _BOUNDED) else None
