"""Making a member from its learner, and trying it before it trains."""

import torch
from torch import Tensor, nn

from ensemblekit.components.kinds import Learner
from ensemblekit.errors import UsageError
from ensemblekit.members.modes import evaluating
from ensemblekit.seeds import seeded


def build_member(learner: Learner, example: Tensor, outputs: int, seed: int) -> nn.Module:
    """`example` is a preprocessed batch (2, ...) on the CPU."""
    shape = tuple(example.shape[1:])
    with seeded(seed):
        try:
            member = learner.build(shape, outputs)
            with evaluating([member]):
                result = _first_pass(member, example)
        except (RuntimeError, MemoryError) as error:
            raise UsageError(
                f"the learner {learner.name} cannot be made for inputs of shape {shape}: {error}"
            ) from error
    if not isinstance(result, Tensor) or result.shape != (len(example), outputs):
        found = f"shape {tuple(result.shape[1:])}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise UsageError(f"the learner {learner.name} gives {found} for each row, where ({outputs},) is needed.")
    return member


def _first_pass(member: nn.Module, example: Tensor) -> object:
    """Leaves the member in channels-last, which convolutions run faster in, unless its code cannot take that."""
    if example.dim() != 4:
        return member(example)
    try:
        return member.to(memory_format=torch.channels_last)(example)
    except RuntimeError:  # Typically `.view` on a convolution's output.
        member.to(memory_format=torch.contiguous_format)
        member.register_forward_pre_hook(make_contiguous)
        return member(example)


def make_contiguous(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0].clone(memory_format=torch.contiguous_format)
