"""The fixed rule that picks a group. It looks at architectures and sizes and never at a clock, so runs repeat."""

import contextlib
from collections.abc import Sequence

from torch import nn

from ensemblekit.members.folding import folded
from ensemblekit.members.group import MemberGroup, Needs
from ensemblekit.members.loop import LoopGroup
from ensemblekit.members.stacking.group import StackedGroup
from ensemblekit.members.stacking.tracing import Unsupported, check_alike

# Stacking and folding copy the weights. On a CPU, stacking gains only while layers are too small to fill the cores.
_MOST_WEIGHTS = 50_000_000
_MOST_CHANNELS_ON_CPU = 16


def choose_group(members: Sequence[nn.Module], needs: Needs) -> MemberGroup:
    """The members' own group if their class offers one; else stacked members where that pays; else the plain loop."""
    kinds = {type(member) for member in members}
    make_group = getattr(kinds.pop(), "make_group", None) if len(kinds) == 1 else None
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


def _stacking_pays(members: Sequence[nn.Module], needs: Needs) -> bool:
    widths = [layer.out_channels for layer in members[0].modules() if isinstance(layer, nn.Conv1d | nn.Conv2d)]
    narrow = needs.device.type != "cpu" or max(widths, default=0) <= _MOST_CHANNELS_ON_CPU
    return 0 < _count_weights(members) <= _MOST_WEIGHTS and narrow


def _count_weights(members: Sequence[nn.Module]) -> int:
    return sum(parameter.numel() for member in members for parameter in member.parameters())
