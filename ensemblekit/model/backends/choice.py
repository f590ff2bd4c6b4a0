"""The fixed rule that picks a group. It looks at architectures and sizes and never at a clock, so runs repeat."""

import contextlib
import math
from collections.abc import Sequence

import torch
from torch import nn

from ensemblekit.contracts.group import MemberGroup, Needs
from ensemblekit.model.backends.folding import folded
from ensemblekit.model.backends.loop import LoopGroup
from ensemblekit.model.backends.stacking.group import StackedGroup
from ensemblekit.model.backends.tracing import Unsupported, layer_of, trace
from ensemblekit.model.trunks import Pick

# Stacking and folding copy the weights. On a CPU, stacking gains only while layers are too small to fill the cores.
_MOST_WEIGHTS = 50_000_000
_MOST_CHANNELS_ON_CPU = 16
# Kernels need numba, which takes as long to load as torch takes for this many multiplications.
_FEWEST_MULTIPLICATIONS = 2e10


def choose_group(members: Sequence[nn.Module], needs: Needs) -> MemberGroup:
    """The members' own group if their class offers one; else stacked members where that pays; else a loop."""
    if _are_entangled(members):
        return LoopGroup(members)
    if own := _own_group(members, needs):
        return own
    if needs.input_shape and not needs.training and _count_weights(members) <= _MOST_WEIGHTS:
        members = [folded(member, needs.input_shape) for member in members]
    if needs.input_shape and not needs.values and _stacking_pays(members, needs):
        kernel = _kernels_pay(members, needs)
        # Alone, a member gains by the kernel, or by the replay of its steps.
        if len(members) > 1 or kernel or needs.replay:
            with contextlib.suppress(Unsupported):
                return StackedGroup(members, needs, kernel=kernel)
    return choose_loop(members, needs)


def choose_unstacked(members: Sequence[nn.Module], needs: Needs) -> MemberGroup:
    """A group whose blocks are the members' own parameters, for an optimizer that goes by their shapes."""
    own = None if _are_entangled(members) else _own_group(members, needs)
    parameters = {parameter for member in members for parameter in member.parameters()}
    return own if own and {block.tensor for block in own.blocks()} == parameters else choose_loop(members, needs)


def choose_loop(members: Sequence[nn.Module], needs: Needs) -> LoopGroup:
    """A group that can also run only some of the members: with kernels where those pay, else the plain loop."""
    if _kernels_pay(members, needs) and not _are_entangled(members):
        from ensemblekit.model.backends.rewriting.group import RewrittenGroup

        with contextlib.suppress(Unsupported):
            return RewrittenGroup(members, needs)
    return LoopGroup(members)


def share_weights(models: Sequence[nn.Module]) -> bool:
    parameters = [id(parameter) for model in models for parameter in model.parameters()]
    return len(set(parameters)) < len(parameters)


def _own_group(members: Sequence[nn.Module], needs: Needs) -> MemberGroup | None:
    kinds = {type(member) for member in members}
    make_group = getattr(kinds.pop(), "make_group", None) if len(kinds) == 1 else None
    return make_group(members, needs) if make_group else None


def _are_entangled(members: Sequence[nn.Module]) -> bool:
    """Whether they share weights, or pick their own from several inputs."""
    hooks = [hook for member in members for hook in member._forward_pre_hooks.values()]
    return share_weights(members) or any(isinstance(hook, Pick) for hook in hooks)


def _kernels_pay(members: Sequence[nn.Module], needs: Needs) -> bool:
    """Kernels are for convolutions on a CPU in float32, and give first derivatives only."""
    if not needs.input_shape or needs.device.type != "cpu" or needs.bfloat16 or needs.input_gradients or needs.values:
        return False
    first = members[0]
    convolved = sum(layer.weight.numel() for layer in first.modules() if type(layer) is nn.Conv2d)
    # A training step is three passes.
    passes = needs.rows * len(members) * (3 if needs.training else 1)
    if passes * convolved * math.prod(needs.input_shape[1:]) < _FEWEST_MULTIPLICATIONS:
        return False  # Known without tracing.
    if any(tensor.dtype != torch.float32 for tensor in first.state_dict().values() if tensor.is_floating_point()):
        return False
    try:
        nodes = trace(first, needs.input_shape, training=False).nodes
    except Unsupported:
        return False
    convolutions = [node for node in nodes if type(layer_of(node, first)) is nn.Conv2d and node.meta["shape"]]
    per_row = sum(layer_of(node, first).weight[0].numel() * math.prod(node.meta["shape"]) for node in convolutions)
    return bool(passes * per_row >= _FEWEST_MULTIPLICATIONS)


def _stacking_pays(members: Sequence[nn.Module], needs: Needs) -> bool:
    widths = [layer.out_channels for layer in members[0].modules() if isinstance(layer, nn.Conv1d | nn.Conv2d)]
    narrow = needs.device.type != "cpu" or max(widths, default=0) <= _MOST_CHANNELS_ON_CPU
    return 0 < _count_weights(members) <= _MOST_WEIGHTS and narrow


def _count_weights(members: Sequence[nn.Module]) -> int:
    return sum(parameter.numel() for member in members for parameter in member.parameters())
