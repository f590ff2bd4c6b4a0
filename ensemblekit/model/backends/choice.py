"""The fixed rule that picks a group. It looks at architectures and sizes and never at a clock, so runs repeat."""

import contextlib
from collections.abc import Sequence

from torch import nn

from ensemblekit.contracts.group import MemberGroup, Needs
from ensemblekit.model.backends.folding import folded
from ensemblekit.model.backends.loop import LoopGroup
from ensemblekit.model.backends.stacking.group import StackedGroup
from ensemblekit.model.backends.stacking.tracing import Unsupported, check_alike
from ensemblekit.model.trunks import Pick

# Stacking and folding copy the weights. On a CPU, stacking gains only while layers are too small to fill the cores.
_MOST_WEIGHTS = 50_000_000
_MOST_CHANNELS_ON_CPU = 16


def choose_group(members: Sequence[nn.Module], needs: Needs) -> MemberGroup:
    """The members' own group if their class offers one; else stacked members where that pays; else the plain loop."""
    kinds = {type(member) for member in members}
    make_group = getattr(kinds.pop(), "make_group", None) if len(kinds) == 1 else None
    if not (make_group or needs.input_shape) or share_weights(members) or any(map(_picks_its_inputs, members)):
        return LoopGroup(members)
    own: MemberGroup | None = make_group(members, needs) if make_group else None
    if own:
        return own
    if needs.input_shape and not needs.training and _count_weights(members) <= _MOST_WEIGHTS:
        members = [folded(member, needs.input_shape) for member in members]
    if needs.input_shape and len(members) > 1 and not needs.values and _stacking_pays(members, needs):
        with contextlib.suppress(Unsupported):
            check_alike(members)
            return StackedGroup(members, needs)
    return LoopGroup(members)


def share_weights(models: Sequence[nn.Module]) -> bool:
    parameters = [id(parameter) for model in models for parameter in model.parameters()]
    return len(set(parameters)) < len(parameters)


def _picks_its_inputs(model: nn.Module) -> bool:
    return any(isinstance(hook, Pick) for hook in model._forward_pre_hooks.values())


def _stacking_pays(members: Sequence[nn.Module], needs: Needs) -> bool:
    widths = [layer.out_channels for layer in members[0].modules() if isinstance(layer, nn.Conv1d | nn.Conv2d)]
    narrow = needs.device.type != "cpu" or max(widths, default=0) <= _MOST_CHANNELS_ON_CPU
    return 0 < _count_weights(members) <= _MOST_WEIGHTS and narrow


def _count_weights(members: Sequence[nn.Module]) -> int:
    return sum(parameter.numel() for member in members for parameter in member.parameters())
