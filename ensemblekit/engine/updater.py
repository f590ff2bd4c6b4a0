"""A phase's optimizer, over parameter blocks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import torch
from torch import Tensor

from ensemblekit.components.kinds import Optimizer
from ensemblekit.errors import UsageError, suggest
from ensemblekit.members.group import ParameterBlock


class Updater:
    """Blocks that got no gradient are skipped whole: no weight decay and no momentum."""

    def __init__(self, blocks: Sequence[ParameterBlock], optimizer: Optimizer, rates: Mapping[str, float]) -> None:
        multiples = _rate_multiples(blocks, rates)
        self._blocks = [block for block, multiple in zip(blocks, multiples, strict=True) if multiple]
        self._frozen = len(self._blocks) < len(blocks)
        self._tensors = [block.tensor for block in self._blocks]
        groups = defaultdict(list)
        for block, multiple in zip(blocks, multiples, strict=True):
            if multiple:
                groups[multiple, block.tensor.dtype].append(block.tensor)
        # A rank may hold none of the phase's members, and an optimizer needs a group all the same.
        self._optimizer = optimizer.build(
            [{"params": tensors, "multiple": m} for (m, _), tensors in groups.items()]
            or [{"params": [], "multiple": 1}]
        )

    def backward(self, loss: Tensor) -> None:
        torch.autograd.backward(loss, inputs=self._tensors if self._frozen else None)

    def rescale_gradients(self, norm: float, *, only_down: bool) -> None:
        """Bring each member's whole gradient to `norm`."""
        by_members = defaultdict(list)
        for block in self._blocks:
            if block.tensor.grad is not None:
                by_members[block.members].append(_per_member(block.tensor.grad, block))
        for gradients in by_members.values():
            parts = [torch.linalg.vector_norm(gradient.flatten(1), dim=1) for gradient in gradients]
            norms = parts[0] if len(parts) == 1 else torch.linalg.vector_norm(torch.stack(parts), dim=0)
            excess = norms.div_(norm).clamp_min_(1.0 if only_down else 1e-12)
            for gradient in gradients:
                gradient.div_(excess.view(-1, *[1] * (gradient.dim() - 1)))

    def step(self, rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["multiple"]
        self._optimizer.step()
        for tensor in self._tensors:
            tensor.grad = None

    def forget(self, member: int) -> None:
        """Drop a member's momentum. Adam's second moment stays, since its correction for a fresh start is shared."""
        for owner, _, key, state in self._states():
            if owner == member and key in ("momentum_buffer", "exp_avg"):
                state.zero_()

    def state_tensors(self) -> dict[str, Tensor]:
        """The optimizer's state by member, so that it does not depend on how members are grouped."""
        return {f"{member}/{name}/{key}": state for member, name, key, state in self._states()}

    def load_state_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        saved: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
        for path, tensor in tensors.items():
            owner, _, key = path.rpartition("/")
            saved[owner][key] = tensor
        for block in self._blocks:
            by_member = [saved[f"{member}/{block.name}"] for member in block.members]
            for key, first in by_member[0].items():
                if key == "step":
                    state = first.to(block.tensor.device, copy=True)
                else:
                    state = torch.empty_like(block.tensor)  # Fused kernels need the parameter's strides.
                    state.copy_(torch.stack([own[key] for own in by_member]).reshape(state.shape))
                self._optimizer.state[block.tensor][key] = state

    def _states(self) -> Iterator[tuple[int, str, str, Tensor]]:
        for block in self._blocks:
            for key, state in self._optimizer.state.get(block.tensor, {}).items():
                for place, member in enumerate(block.members):
                    yield member, block.name, key, state if key == "step" else _per_member(state, block)[place]


def check_rates(blocks: Sequence[ParameterBlock], rates: Mapping[str, float]) -> None:
    names = {block.name for block in blocks}
    for pattern in rates:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UsageError(f"no parameter matches the pattern {pattern!r} in rates. {suggest(pattern, names)}")
    if not any(_rate_multiples(blocks, rates)):
        raise UsageError("it has no parameter left to update.")


def _rate_multiples(blocks: Sequence[ParameterBlock], rates: Mapping[str, float]) -> list[float]:
    return [
        next((m for pattern, m in rates.items() if fnmatchcase(block.name, pattern)), 1.0) * block.tensor.requires_grad
        for block in blocks
    ]


def _per_member(tensor: Tensor, block: ParameterBlock) -> Tensor:
    """A view with one entry of the leading axis for each of the block's members."""
    return torch.unflatten(torch.atleast_1d(tensor), 0, (len(block.members), -1))
