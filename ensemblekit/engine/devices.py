"""Choosing the device and setting it up."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ensemblekit.contracts.errors import EnsemblekitError, RunError, UsageError, suggest
from ensemblekit.contracts.inputs import take_rows
from ensemblekit.contracts.seeds import drawing
from ensemblekit.model.backends.loop import LoopGroup
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.model.probing import probe_inputs, probe_outputs

_LACK_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory")


def choose_device(name: str | torch.device = "auto") -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    available = ["cuda", *gpus] if gpus else []
    if torch.backends.mps.is_available():
        available.append("mps")
    available.append("cpu")
    name = available[0] if name == "auto" else str(name)
    if name not in available:
        raise UsageError(f"there is no device {name!r} here. {suggest(name, ['auto', *available])}")
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def move_ensemble(ensemble: Ensemble, device: torch.device) -> None:
    """Channels-last gives wrong gradients in MPS's pooling and batch norm, and in CUDA's padded average pooling.

    These are pytorch/pytorch's 175189, 175190 and 188344.
    """
    if device.type == "mps" or (device.type == "cuda" and _has_padded_average(ensemble)):
        ensemble.channels_last = False
        ensemble.to(memory_format=torch.contiguous_format)
    ensemble.to(device)


def _has_padded_average(ensemble: Ensemble) -> bool:
    found = []

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
            options = options or {}
            if function is functional.avg_pool2d:
                found.append(np.any(arguments[3] if len(arguments) > 3 else options.get("padding", 0)))
            return function(*arguments, **options)

    with Watching():
        probe_outputs(ensemble)
    return any(found)


def settle_on(ensemble: Ensemble, device: torch.device, *, may_leave: bool, training: bool) -> str | None:
    """Moves the ensemble to the device if that can run it, and otherwise, if it `may_leave`, to the CPU with a note."""
    if device.type == "cpu":
        ensemble.cpu()
        return None
    try:
        move_ensemble(ensemble, device)
        with drawing(0, device), torch.set_grad_enabled(training):
            outputs = LoopGroup(list(ensemble.models)).forward(take_rows(probe_inputs(ensemble), None))
            ensemble.aggregator(outputs).cpu()
            if outputs.requires_grad:
                outputs.sum().backward()
    except (RuntimeError, TypeError) as error:  # MPS raises TypeError for float64.
        cause = str(error).strip().partition("\n")[0][:200]
        if not may_leave:
            raise UsageError(f"{device} cannot run this model ({cause}). Use the device cpu.") from error
        ensemble.cpu()
        return f"{device} cannot run this model ({cause}), so the CPU does."
    finally:
        ensemble.zero_grad()
    return None


@contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        lacking = isinstance(error, MemoryError | torch.OutOfMemoryError) or _LACK_OF_MEMORY.search(str(error))
        if not lacking or isinstance(error, EnsemblekitError):
            raise
        cause = str(error).strip().partition("\n")[0][:200] or "no more could be allocated"
        raise RunError(
            f"the memory ran out ({cause}). Use a smaller train.batch_size, fewer members or another device."
        ) from error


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
            # cudnn.flags would also turn TF32 on, or raise if the caller has set fp32_precision.
            for name, value in (("benchmark", False), ("deterministic", True)):
                settings.callback(setattr, torch.backends.cudnn, name, getattr(torch.backends.cudnn, name))
                setattr(torch.backends.cudnn, name, value)
        settings.enter_context(torch.enable_grad())
        yield
