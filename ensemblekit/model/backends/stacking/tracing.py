"""A member's forward pass as a graph, where a graph can stand in for it."""

import copy
import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from ensemblekit.contracts.seeds import drawing, turn
from ensemblekit.model.backends.loop import make_contiguous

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
    if (weight := next(twin.parameters(), None)) is None:
        raise Unsupported("it has no weights")
    before = repr(_signature(twin))
    # No fit in another thread may draw meanwhile. Only train mode draws here, so prediction leaves the streams alone.
    with drawing(0, weight.device) if training else turn, torch.no_grad():
        state = _random_state()
        try:
            graph = _record(twin)
            # Tracing would freeze a choice that the module draws, or a count that it keeps, in Python.
            if _random_state() != state or repr(_signature(twin)) != before:
                raise Unsupported("the forward pass has state of its own")
            rows = torch.zeros(PROBE_ROWS, *input_shape, dtype=torch.float32, device=weight.device)
            _ShapeRecorder(twin, graph=graph).run(rows)
        except Exception as error:  # A user's forward may fail in any way when it is given symbols.
            raise Unsupported(str(error)) from None
    return graph


def _record(twin: nn.Module) -> fx.Graph:
    """Runs the module on a symbol. fx's own tracer would patch nn.Module itself, under every other thread."""
    graph = fx.Graph()
    tracer, judge = fx.proxy.GraphAppendingTracer(graph), fx.Tracer()
    leaves = {name: layer for name, layer in twin.named_modules() if name and judge.is_leaf_module(layer, name)}

    def record_call(name: str, *arguments: Any, **options: Any) -> Any:
        return tracer.create_proxy("call_module", name, arguments, options)

    for name, layer in leaves.items():
        vars(layer)["forward"] = partial(record_call, name)
    try:
        with _SymbolsOnly():
            graph.output(tracer.create_arg(twin.forward(fx.Proxy(graph.placeholder("inputs"), tracer))))
        for node in graph.nodes:
            fx.node.map_aggregate((node.args, node.kwargs), _refuse_tensor)
    finally:
        for layer in leaves.values():
            del vars(layer)["forward"]
    return graph


class _SymbolsOnly(torch.overrides.TorchFunctionMode):
    """Whatever the forward pass computed from a weight, or drew, would be frozen into the graph."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **(options or {}))
        if not isinstance(result, fx.Proxy):
            raise Unsupported("the forward pass computes with tensors of its own")
        return result


def _refuse_tensor(argument: Any) -> None:
    if isinstance(argument, torch.Tensor):
        raise Unsupported("the forward pass reads weights by itself")


class _ShapeRecorder(fx.Interpreter):
    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n)
        n.meta["tensor"] = isinstance(value, torch.Tensor)
        is_batch = n.meta["tensor"] and value.dim() > 1 and len(value) == PROBE_ROWS
        n.meta["shape"] = tuple(value.shape[1:]) if is_batch else None
        return value


def _random_state() -> tuple[Any, ...]:
    return random.getstate(), repr(np.random.get_state(legacy=False))


def _signature(member: nn.Module) -> list[Any]:
    layers = [
        (name, type(layer), {key: value for key, value in vars(layer).items() if key not in _MODULE_OWN})
        for name, layer in member.named_modules()
    ]
    return [*layers, *((name, p.shape, p.dtype, p.requires_grad) for name, p in member.named_parameters())]


_MODULE_OWN = frozenset(vars(nn.Module()))
