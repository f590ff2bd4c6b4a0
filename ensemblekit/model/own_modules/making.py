"""From what a caller passed to a module of one's own."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.inputs import Inputs, call_module, map_inputs, shape_of
from ensemblekit.contracts.seeds import seeded
from ensemblekit.contracts.tasks.base import Task
from ensemblekit.model.copying import copy_module
from ensemblekit.model.modes import evaluating
from ensemblekit.model.own_modules.adapter import Adapter, passing_for


def call_source(source: Any, input_shape: Any, outputs: int) -> nn.Module:
    """The module itself, or what a class or factory gives for no arguments, or for the input shape and the outputs."""
    if source is None:
        raise UsageError("the learner module stands for code that only a Python program can give, as learner=.")
    if isinstance(source, nn.Module):
        return source
    options = inspect.signature(source).parameters.values()
    needed = [p.name for p in options if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    if needed and (len(needed) != 2 or inspect.isclass(source)) and needed != ["input_shape", "outputs"]:
        raise UsageError(f"the learner needs the arguments {', '.join(needed)}; pass a lambda that gives them.")
    if isinstance(input_shape, dict) and all(name.isdecimal() for name in input_shape):
        input_shape = tuple(input_shape.values())
    module = source(input_shape, outputs) if needed else source()
    if not isinstance(module, nn.Module):
        raise UsageError(f"the learner gave a {type(module).__name__}, not a torch module.")
    return module


def make_module(source: Any, input_shape: Any, outputs: int, *, double: bool) -> nn.Module:
    """A copy on the CPU, so that the caller's own is never changed."""
    module = copy_module(call_source(source, input_shape, outputs)).cpu()
    module.zero_grad()
    return module.to(torch.float64 if double else torch.float32)


def wants_whole_numbers(sources: Sequence[Any], example: Inputs, task: Task) -> bool:
    """Whether whole numbers and booleans among the inputs are ids, lengths or masks, and not amounts."""
    double = torch.get_default_dtype() == torch.float64

    def runs(module: nn.Module, inputs: Inputs) -> bool:
        try:
            with evaluating([module]):
                call_module(Adapter(module, passing=passing_for(module, shape_of(inputs)), double=double), inputs)
        except Exception:  # A caller's forward may refuse in any way.
            return False
        return True

    def wants(module: nn.Module) -> bool:
        if any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules()):
            return runs(module, example) or not runs(module, map_inputs(Tensor.float, example))
        return not runs(module, map_inputs(Tensor.float, example)) and runs(module, example)

    with seeded("probe"):
        return any(wants(make_module(source, shape_of(example), task.scores, double=double)) for source in sources)
