"""Train and eval mode."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import nn


def set_mode(modules: Iterable[nn.Module], training: bool) -> None:
    for module in modules:
        if module.training != training:
            module.train(training)


@contextmanager
def evaluating(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Eval mode without gradients, and then the modes as they were."""
    training = [module for module in modules if module.training]
    set_mode(training, False)
    try:
        with torch.no_grad():
            yield
    finally:
        set_mode(training, True)
