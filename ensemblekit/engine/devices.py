"""Choosing the device and setting it up."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from ensemblekit.errors import UsageError, suggest
from ensemblekit.seeds import private_randomness


def choose_device(name: str | torch.device = "auto") -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    available = ["cuda"] * bool(gpus) + gpus + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    name = available[0] if name == "auto" else str(name)
    if name not in available:
        raise UsageError(f"there is no device {name!r} here. {suggest(name, ['auto', *available])}")
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    if precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return precision == "bfloat16"


@contextmanager
def training_on(device: torch.device) -> Iterator[None]:
    """Repeatable training, after which the process's own settings are back."""
    with ExitStack() as settings:
        if device.type == "cuda":
            settings.enter_context(torch.cuda.device(device))
            settings.enter_context(torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True))
        settings.enter_context(private_randomness(device))
        settings.enter_context(torch.enable_grad())
        yield
