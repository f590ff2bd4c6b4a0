"""Random streams named by their purpose.

Every draw is seeded from the run's seed and its place in the run, so a checkpoint needs no generator state and a
member draws the same numbers whichever other members share its process.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive_seed(*place: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(place).encode(), digest_size=7).digest())


def generator(*place: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*place))


def reseed(seed: int, device: torch.device) -> None:
    """Seed the stream that modules on `device` draw from. Call it only inside `private_randomness`."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def private_randomness(device: torch.device | None = None) -> Iterator[None]:
    """Give the caller's random streams back as they were."""
    if device is None or device.type == "cpu":
        fork = torch.random.fork_rng(devices=[])
    else:
        fork = torch.random.fork_rng(devices=[device], device_type=device.type)
    with fork:
        yield


@contextmanager
def seeded(*place: int | str) -> Iterator[None]:
    """Build modules from a stream of their own."""
    with private_randomness():
        torch.default_generator.manual_seed(derive_seed(*place))
        yield
