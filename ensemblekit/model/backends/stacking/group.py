"""The group that runs members as grouped convolutions and batched matrix products."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from ensemblekit.contracts.group import MemberGroup, Needs, ParameterBlock
from ensemblekit.contracts.taps import Features, Taps
from ensemblekit.model.backends.stacking.operations import Operation, draws, needs_whole_batch, spread, translate
from ensemblekit.model.backends.tracing import Unsupported, check_alike, check_taps, trace, try_out

# A node, what computes it, and the nodes whose values are no longer needed after it.
Program = list[tuple[fx.Node, Operation, list[fx.Node]]]

_NUMBERS_IN_CACHE = 2**21
_FEWEST_ROWS = 32


class StackedGroup(MemberGroup):
    """Takes members that are alike. Raises Unsupported unless it gives the plain loop's outputs on a trial batch."""

    description = "members together"

    def __init__(self, members: Sequence[nn.Module], needs: Needs, *, kernel: bool = False) -> None:
        """kernel: use the narrow kernel, if it serves their convolutions."""
        super().__init__(members)
        check_alike(members)
        self._generators: list[torch.Generator | None] = []
        self._device = needs.device
        assert needs.input_shape is not None
        # For each tensor of the architecture, every member's version.
        self._versions = list(zip(*(itertools.chain(m.parameters(), m.buffers()) for m in members), strict=True))
        self._stacked = {id(own[0]): _join(own).requires_grad_(own[0].requires_grad) for own in self._versions}
        modes = (False, True) if needs.training else (False,)
        graphs = {mode: trace(members[0], needs.input_shape, training=mode) for mode in modes}
        check_taps(graphs[False], needs.taps)
        fused: dict[fx.Node, Operation] = {}
        if kernel:
            from ensemblekit.model.backends.stacking.narrow_start import fuse_start

            for graph in graphs.values():
                fused |= fuse_start(graph, self, needs.taps)
        if fused:
            self.description = "members together with fast convolutions"
        self.replayable = not any(draws(node, self) for graph in graphs.values() for node in graph.nodes)
        self._programs = {mode: self._compile(graph, fused) for mode, graph in graphs.items()}
        self._rows_at_once = {mode: self._rows_that_fit_the_cache(mode) for mode in modes}
        try_out(self, needs)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = self._rows_at_once[self.members[0].training]
        if rows is None or inputs.shape[1] <= rows:
            return self._run(inputs, ())[0]
        return torch.cat([self._run(part, ())[0] for part in inputs.chunk(-(-inputs.shape[1] // rows), 1)], 1)

    def forward_tapped(self, inputs: Tensor, taps: Taps) -> tuple[Tensor, Features]:
        return self._run(inputs, taps.layers)

    def blocks(self) -> list[ParameterBlock]:
        everyone = range(len(self.members))
        return [ParameterBlock(name, self.stacked(p), everyone) for name, p in self.members[0].named_parameters()]

    @torch.no_grad()
    def load(self) -> None:
        for own in self._versions:
            self.stacked(own[0]).copy_(_join(own))

    @torch.no_grad()
    def store(self) -> None:
        for own in self._versions:
            for tensor, part in zip(own, self.stacked(own[0]).chunk(len(own)), strict=True):
                tensor.copy_(part.reshape(tensor.shape))

    def stacked(self, tensor: Tensor) -> Tensor:
        return self._stacked[id(tensor)]

    def generators(self) -> Sequence[torch.Generator | None]:
        if not self._generators:
            seeds = self.next_seeds()
            self._generators = [torch.Generator(self._device).manual_seed(seed) for seed in seeds]
        return self._generators or [None] * len(self.members)

    def _compile(self, graph: fx.Graph, fused: dict[fx.Node, Operation]) -> Program:
        """Nodes that are not tensors, such as sizes, are left out: reshaping goes by the traced shapes."""
        nodes = [node for node in graph.nodes if node.meta["tensor"]]
        if [node.op for node in nodes].count("placeholder") != 1 or nodes[-1].op != "output":
            raise Unsupported("the forward pass does not map one tensor to one")
        if any(node.op != "placeholder" and not node.users and not node.meta["tensor"] for node in graph.nodes):
            raise Unsupported("the forward pass has side effects")
        last_user = {source: node for node in nodes for source in node.all_input_nodes if source.meta["tensor"]}
        given = fused | dict.fromkeys((nodes[0], nodes[-1]), lambda value: value)
        return [
            (
                node,
                given.get(node) or translate(node, self),
                [source for source in node.all_input_nodes if last_user.get(source) is node],
            )
            for node in nodes
        ]

    def _rows_that_fit_the_cache(self, training: bool) -> int | None:
        """On a CPU a batch runs faster in parts, unless its rows share statistics or one draw of dropout."""
        nodes = [node for node, _, _ in self._programs[training]]
        if self._device.type != "cpu" or (training and any(needs_whole_batch(node, self) for node in nodes)):
            return None
        if sum(tensor.numel() for tensor in self._stacked.values()) > _NUMBERS_IN_CACHE:
            return None  # Each part would pass over all the weights again.
        widest = len(self.members) * max(math.prod(node.meta["shape"]) for node in nodes[1:])
        return max(_FEWEST_ROWS, _NUMBERS_IN_CACHE // widest)

    def _run(self, inputs: Tensor, tapped: Sequence[str]) -> tuple[Tensor, Features]:
        self._generators = []
        (first, _, _), *program = self._programs[self.members[0].training]
        values: dict[fx.Node, Any] = {first: inputs[0] if len(inputs) == 1 else _side_by_side(inputs)}
        features: Features = defaultdict(list)
        for node, operation, finished in program:
            arguments = [values.get(item) if isinstance(item, fx.Node) else item for item in node.args]
            options = {
                key: values.get(item) if isinstance(item, fx.Node) else item for key, item in node.kwargs.items()
            }
            value = values[node] = operation(*arguments, **options)
            if node.op == "call_module" and node.target in tapped:
                features[str(node.target)].append(self._by_member(value, node).unbind(1))
                values[node] = value.clone()  # An in-place operation may follow.
            for source in finished:
                del values[source]
        return self._by_member(value, node).transpose(0, 1), features

    def _by_member(self, value: Tensor, node: fx.Node) -> Tensor:
        """To (B, N, C, ...)."""
        return torch.unflatten(spread(value, node.meta["shape"][0], len(self.members)), 1, (len(self.members), -1))


def _join(tensors: Sequence[Tensor]) -> Tensor:
    joined = torch.cat([torch.atleast_1d(tensor.detach()) for tensor in tensors])
    return joined.contiguous(memory_format=torch.channels_last) if joined.dim() == 4 else joined


def _side_by_side(inputs: Tensor) -> Tensor:
    """From (N, B, C, ...) to (B, N * C, ...), channels last."""
    return inputs.movedim((0, 2), (-2, -1)).flatten(-2).movedim(-1, 1)
