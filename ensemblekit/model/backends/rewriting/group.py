"""The group that runs each member's graph, with kernels in the place of the layers that they serve."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from torch import Tensor, fx, nn

from ensemblekit.contracts.group import Needs, ParameterBlock
from ensemblekit.contracts.taps import Features, Taps
from ensemblekit.model.backends.loop import LoopGroup
from ensemblekit.model.backends.rewriting.convolutions import replace_convolutions
from ensemblekit.model.backends.rewriting.dead_taps import LiveWeights, find_live_weights
from ensemblekit.model.backends.rewriting.norms import fuse_norms
from ensemblekit.model.backends.tracing import Unsupported, check_alike, check_taps, layer_of, trace, try_out


class RewrittenGroup(LoopGroup):
    """Takes members that are alike. Raises Unsupported unless it gives the plain loop's outputs on a trial batch."""

    description = "members one by one with fast convolutions"

    def __init__(self, members: Sequence[nn.Module], needs: Needs) -> None:
        super().__init__(members)
        assert needs.input_shape is not None
        check_alike(members)
        modes = (False, True) if needs.training else (False,)
        graphs = {mode: trace(members[0], needs.input_shape, training=mode) for mode in modes}
        self._live: dict[nn.Module, dict[str, LiveWeights]] = {
            member: find_live_weights(member, list(graphs.values())) if needs.unused_weights_shrink else {}
            for member in members
        }
        self._graphs, replaced = graphs, 0
        for training, graph in graphs.items():
            check_taps(graph, needs.taps)
            replaced += replace_convolutions(graph, members[0])
            replaced += fuse_norms(graph, members[0], needs.taps) if training else 0
        if not replaced:
            raise Unsupported("no kernel serves these layers")
        self._heard: list[dict[str, list[Tensor]]] = []
        self._tapped: Sequence[str] = ()
        try_out(self, needs)

    def forward_tapped(self, inputs: Tensor, taps: Taps) -> tuple[Tensor, Features]:  # type: ignore[override]
        self._tapped = taps.layers
        try:
            outputs = self.forward(inputs)
            return outputs, {name: list(zip(*(own[name] for own in self._heard), strict=True)) for name in taps.layers}
        finally:
            self._tapped, self._heard = (), []

    def blocks(self) -> list[ParameterBlock]:
        blocks = super().blocks()
        for number, block in enumerate(blocks):
            layer, _, name = block.name.rpartition(".")
            if name == "weight" and (live := self._live[self.members[block.members[0]]].get(layer)):
                blocks[number] = block._replace(tensor=live.tensor, excerpt=live)
        return blocks

    def load(self) -> None:
        for member in self.members:
            for live in self._live[member].values():
                live.load()

    def store(self) -> None:
        for member in self.members:
            for live in self._live[member].values():
                live.store()

    def _call(self, member: nn.Module, inputs: Any) -> Tensor:
        run = _Run(member, self._graphs[member.training], self._live[member], self._tapped)
        outputs: Tensor = run.run(inputs)
        if self._tapped:
            self._heard = [*self._heard, run.features]
        return outputs


class _Run(fx.Interpreter):
    """One pass of one member. A node's `meta["kernel"]` takes the layer that stands for it, and then its arguments."""

    def __init__(self, member: nn.Module, graph: fx.Graph, live: dict[str, LiveWeights], taps: Sequence[str]) -> None:
        super().__init__(member, graph=graph)
        self.extra_traceback = False
        self.features: dict[str, list[Tensor]] = defaultdict(list)
        self._live, self._taps = live, taps

    def run_node(self, n: fx.Node) -> Any:
        if kernel := n.meta.get("kernel"):
            layer = self._live.get(str(n.target)) or layer_of(n, self.module)
            value = kernel(layer, *self.fetch_args_kwargs_from_env(n)[0])
        else:
            value = super().run_node(n)
        if n.op != "call_module" or n.target not in self._taps:
            return value
        self.features[str(n.target)].append(value)
        only_read = all(isinstance(layer_of(user, self.module), nn.BatchNorm2d) for user in n.users)
        return value if only_read else value.clone()  # An in-place operation may follow.
