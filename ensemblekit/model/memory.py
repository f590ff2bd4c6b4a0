"""Refusing members that the machine could not train."""

import threading
from collections.abc import Callable

import psutil
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.seeds import seeded


def room_for_training() -> float:
    """The most bytes of weights. Their gradients and Adam's two moments take as much again, each."""
    return psutil.virtual_memory().total / 4


def built_within(room: float, copies: int, build: Callable[[], nn.Module]) -> nn.Module:
    """Raises if `copies` of the module would not fit. Layers are counted as they appear, before they are filled."""
    sizes: dict[tuple[int, str], int] = {}
    builder = threading.get_ident()

    def check(size: int) -> None:
        if copies * size > room:
            raise UsageError(
                f"the model is too large for this machine's memory: {copies:,} member(s) have at least "
                f"{copies * size / 1e9:,.1f} GB of weights, and there is room to train {room / 1e9:,.1f} GB."
            )

    def count(layer: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        if parameter is None or threading.get_ident() != builder:  # The hook is the whole process's.
            return
        sizes[id(layer), name] = _bytes(parameter)
        check(sum(sizes.values()))

    # Other threads' builders wait for their turn with the random stream, so torch's list of hooks holds still.
    with seeded("memory"), register_module_parameter_registration_hook(count):
        member = build()
    check(sum(map(_bytes, member.parameters())))  # A copied module registers nothing.
    return member


def _bytes(parameter: nn.Parameter) -> int:
    return 0 if nn.parameter.is_lazy(parameter) else parameter.nbytes
