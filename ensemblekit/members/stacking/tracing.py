"""A member's forward pass as a graph, where a graph can stand in for it."""

import copy
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from ensemblekit.members.building import make_contiguous
from ensemblekit.seeds import private_randomness

# A batch size that no layer's width is likely to share.
PROBE_ROWS = 3


class Unsupported(Exception):
    """The members cannot be stacked, and the plain loop will run them."""


def check_alike(members: Sequence[nn.Module]) -> None:
    if len({repr(_signature(member)) for member in members}) > 1:
        raise Unsupported("the members differ")
    for layer in (layer for member in members for layer in member.modules()):
        hooks = [*layer._forward_hooks.values(), *layer._forward_pre_hooks.values(), *layer._backward_hooks.values()]
        if any(hook is not make_contiguous for hook in hooks):
            raise Unsupported("a layer has hooks")


def trace(member: nn.Module, input_shape: tuple[int, ...], *, training: bool) -> fx.Graph:
    """Each node's `meta["shape"]` is its output's shape for one row, or None if that is no batch of rows."""
    twin = copy.deepcopy(member).train(training)
    before, python_state, numpy_state = repr(_signature(twin)), random.getstate(), np.random.get_state()
    device = next(twin.parameters()).device
    with private_randomness(device), torch.no_grad():
        state = _random_state()
        try:
            graph = fx.Tracer().trace(twin)
            # Tracing would freeze a choice that the module draws, or a count that it keeps, in Python.
            if _random_state() != state or repr(_signature(twin)) != before:
                raise Unsupported("the forward pass has state of its own")
            _ShapeRecorder(twin, graph=graph).run(torch.zeros(PROBE_ROWS, *input_shape, device=device))
        except Exception as error:  # A user's forward may fail in any way when it is given symbols.
            raise Unsupported(str(error)) from None
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
    return graph


class _ShapeRecorder(fx.Interpreter):
    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n)
        n.meta["tensor"] = isinstance(value, torch.Tensor)
        is_batch = n.meta["tensor"] and value.dim() > 1 and len(value) == PROBE_ROWS
        n.meta["shape"] = tuple(value.shape[1:]) if is_batch else None
        return value


def _random_state() -> tuple[Any, ...]:
    return random.getstate(), repr(np.random.get_state(legacy=False)), bytes(torch.get_rng_state().numpy())


def _signature(member: nn.Module) -> list[Any]:
    layers = [
        (name, type(layer), {key: value for key, value in vars(layer).items() if key not in _MODULE_OWN})
        for name, layer in member.named_modules()
    ]
    return [*layers, *((name, p.shape, p.dtype, p.requires_grad) for name, p in member.named_parameters())]


_MODULE_OWN = frozenset(vars(nn.Module()))
