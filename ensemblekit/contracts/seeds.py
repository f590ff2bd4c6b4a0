"""Random streams named by their purpose.

Every draw is seeded from the run's seed and its place in the run, so a checkpoint needs no generator state and a
member draws the same numbers whichever other members share its process.
"""

import hashlib
import os
import random
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch

_CPU = torch.device("cpu")

# Modules draw from torch's default stream, of which a process has one. Threads take turns with it.
turn = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=turn.acquire, after_in_parent=turn.release, after_in_child=turn.release)


def derive_seed(*place: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(place).encode(), digest_size=7).digest())


def generator(*place: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*place))


def reseed(seed: int, device: torch.device) -> None:
    """Seed the stream that modules on `device` draw from. Call it only inside `drawing`."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def drawing(seed: int, device: torch.device = _CPU) -> Iterator[None]:
    """torch's streams are seeded inside the block, and as the caller left them after it."""
    with turn:
        state = torch.default_generator.get_state()
        accelerator = None if device.type == "cpu" else torch.get_device_module(device)
        device_state = accelerator and accelerator.get_rng_state(device)
        try:
            reseed(seed, _CPU)
            if accelerator:
                reseed(seed, device)
            yield
        finally:
            torch.default_generator.set_state(state)
            if accelerator:
                accelerator.set_rng_state(device_state, device)


def seeded(*place: int | str) -> AbstractContextManager[None]:
    return drawing(derive_seed(*place))


@contextmanager
def drawing_anywhere(seed: int) -> Iterator[None]:
    """As `drawing`, and also for Python's and NumPy's streams, which a caller's transforms may use."""
    with drawing(seed):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        try:
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
