"""The fixed rule that picks a group."""

from collections.abc import Sequence

from torch import nn

from ensemblekit.members.group import MemberGroup, Needs
from ensemblekit.members.loop import LoopGroup


def choose_group(members: Sequence[nn.Module], needs: Needs) -> MemberGroup:
    """The members' own group if they are of one class and it offers one; otherwise the plain loop."""
    kinds = {type(member) for member in members}
    make_group = getattr(kinds.pop(), "make_group", None) if len(kinds) == 1 else None
    own: MemberGroup | None = make_group(members, needs) if make_group else None
    return own or LoopGroup(members)
