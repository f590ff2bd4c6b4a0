"""ENDC's epochs and predictions beside plain PyTorch and one grouped convolution.

    python benchmarks/endc_speed.py DATA_FOLDER

The folder holds fashion_mnist.npz and cifar10.npz. ensemblekit is timed whole, from uint8 rows to its checkpoint. The
peers are bare loops with fused Adam over float tensors that are made beforehand, and predict at their best batch size.
Each peer's one epoch is spread between ten of ensemblekit's, so that a busy host slows all three alike. All three
get the command line's allocator settings, without which the grouped convolution spends much of its time on page faults.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import ensemblekit
from ensemblekit.cli.memory import keep_freed_memory
from ensemblekit_endc import ChainLearner
from ensemblekit_endc.chain import Activation, Chain
from timing import seconds

CLASSES = 10
BATCH = 128


class EpochClock(ensemblekit.Observer):
    """Times every epoch but the first, and calls `between` with the number of each that it timed."""

    def __init__(self, between: Callable[[int], None]) -> None:
        self.seconds: list[float] = []
        self._between = between
        self._start: float | None = None

    def epoch_ended(self, record: Mapping[str, Any]) -> None:
        if self._start is not None:
            self.seconds.append(time.perf_counter() - self._start)
            self._between(len(self.seconds) - 1)
        self._start = time.perf_counter()


def peer_network(shape: tuple[int, ...], copies: int) -> nn.Sequential:
    """That many of the paper's chains side by side, in channels-last."""
    chains = [ChainLearner().build(shape, 1) for _ in range(copies)]
    network = nn.Sequential()
    for layers in zip(*(chain.layers for chain in chains if isinstance(chain, Chain)), strict=True):
        if isinstance(layers[0], nn.Conv2d):
            groups = copies if network else 1
            joined = nn.Conv2d(layers[0].in_channels * groups, layers[0].out_channels * copies, 3, 1, 1, groups=groups)
            joined.load_state_dict({n: torch.cat([getattr(one, n) for one in layers]) for n in ("weight", "bias")})
            network.append(joined)
        else:
            network.append(nn.ReLU(inplace=True) if isinstance(layers[0], Activation) else layers[0])
    network.to(memory_format=torch.channels_last)
    return network.extend(nn.Sequential(nn.ReLU(), nn.Flatten()))


def peer_train(network: nn.Sequential, classes: Tensor, images: Tensor, labels: Tensor, order: Tensor) -> None:
    """One pass of Eq. 1 over these rows of `images` (R, H, W, C), for the network's own `classes`."""
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    for rows in order.split(BATCH):
        outputs = network(images.index_select(0, rows).permute(0, 3, 1, 2))
        own = (labels[rows, None] == classes).float()
        shares = own / own.sum(0).clamp_min(1) + 3 * (1 - own) / (1 - own).sum(0)
        optimizer.zero_grad()
        ((outputs - 20 * own).square() * shares).sum().backward()
        optimizer.step()


@torch.inference_mode()
def peer_predict(networks: list[nn.Sequential], images: Tensor, batch: int) -> Tensor:
    parts = images.permute(0, 3, 1, 2).split(batch)
    return torch.cat([torch.cat([network(part) for network in networks], 1).argmax(1) for part in parts])


def print_row(job: str, ours: float, plain: float, grouped: float) -> None:
    peers = " | ".join(f"{peer:.3g} s ({peer / ours:.1f}x)" for peer in (plain, grouped))
    print(f"| {job} | {ours:.3g} s | {peers} |", flush=True)


def compare(path: Path, *, prediction: bool) -> None:
    arrays = np.load(path)
    raw = arrays["x_train"]
    images, labels = torch.tensor(raw.reshape(*raw.shape[:3], -1)).float(), torch.tensor(arrays["y_train"]).long()
    images = (images - images.mean()) / images.std()
    shape = (images.shape[3], *images.shape[1:3])
    chains, joined = [peer_network(shape, 1) for _ in range(CLASSES)], peer_network(shape, CLASSES)
    classes, order = torch.arange(CLASSES), torch.randperm(len(images))
    peer_train(chains[0], classes[:1], images, labels, order[: 2 * BATCH])
    peer_train(joined, classes, images, labels, order[: 2 * BATCH])
    plain_parts, grouped_parts = [], []

    def tenth_of_the_peers_epochs(part: int) -> None:
        plain_parts.append(seconds(partial(peer_train, chains[part], classes[[part]], images, labels, order)))
        grouped_parts.append(seconds(partial(peer_train, joined, classes, images, labels, order.chunk(CLASSES)[part])))

    clock = EpochClock(tenth_of_the_peers_epochs)
    overrides = {"train.epochs": CLASSES + 1, "train.batch_size": BATCH, "train.validation": 0}
    with tempfile.TemporaryDirectory() as out:
        result = ensemblekit.run("endc_mini", data=path, overrides=overrides, out=out, observer=clock, device="cpu")
    print_row(f"{path.stem}, one epoch", statistics.mean(clock.seconds), sum(plain_parts), sum(grouped_parts))
    if prediction:
        plain, grouped = (
            min(seconds(partial(peer_predict, networks, images[:10_000], batch)) for batch in (128, 256, 512, 2048) * 2)
            for networks in (chains, [joined])
        )
        ours = min(seconds(partial(result.ensemble.predict, raw[:10_000])) for _ in range(8))
        print_row(f"{path.stem}, predict 10,000", ours, plain, grouped)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    keep_freed_memory()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # The kernel does this for itself, so the peers get it too.
    print("| Job | ensemblekit | One chain after another | One grouped convolution |\n|---|---|---|---|")
    compare(folder / "fashion_mnist.npz", prediction=True)
    compare(folder / "cifar10.npz", prediction=False)


if __name__ == "__main__":
    main()
