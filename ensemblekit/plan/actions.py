"""What a controller reads after an epoch, and what it may ask for."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from collections.abc import Sequence

    from torch import Tensor, nn


@attrs.frozen(kw_only=True)
class Validation:
    """The members and the ensemble on the V validation rows.

    outputs: (N, V, K).
    targets: (N, V), as the members' loss takes them.
    member_losses: (N,).
    loss, accuracy: the ensemble's, before calibration. Regression has no accuracy.
    """

    outputs: Tensor
    targets: Tensor
    member_losses: Tensor
    loss: float
    accuracy: float | None


@attrs.frozen(kw_only=True)
class EpochFigures:
    """One finished epoch.

    epoch: how many of the stage's `epochs` are done, from 1.
    member_losses: for each objective that has a loss per member, its means over the epoch (N,); NaN for idle members.
    validation: None if there are no validation rows.
    members: for reading only.
    """

    epoch: int
    epochs: int
    member_losses: dict[str, Tensor]
    validation: Validation | None
    members: Sequence[nn.Module]


@attrs.frozen
class Restart:
    """Give a member new random weights and no momentum."""

    member: int


@attrs.frozen
class Copy:
    """Give `target` the weights of `source`, and no momentum."""

    source: int
    target: int


@attrs.frozen
class Stop:
    """Settle the weights that a member ends the stage with. The stage ends once all its members have stopped."""

    member: int


@attrs.frozen
class ScaleRate:
    """From now on, multiply the rates that the stage's schedules give by `factor`."""

    factor: float


Action = Restart | Copy | Stop | ScaleRate
