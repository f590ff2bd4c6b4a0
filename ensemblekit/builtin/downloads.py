"""torchvision's small image sets."""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import torchvision

from ensemblekit import UsageError


def download_arrays(name: str, root: Path | None) -> dict[str, Any]:
    """`name` is the class in torchvision.datasets. The files are fetched unless `root` has them."""
    root = root or platformdirs.user_cache_path("ensemblekit") / "data"
    arrays: dict[str, Any] = {}
    for part in ("train", "test"):
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # torchvision draws a progress bar unasked.
                source = getattr(torchvision.datasets, name)(root, train=part == "train", download=True)
        except (OSError, RuntimeError) as error:
            reason = str(error).strip().splitlines()[-1]
            raise UsageError(
                f"{name} is not in {root} and could not be downloaded ({reason}). Connect to the network, set "
                "data.root to a folder where torchvision has stored it, or pass --data FILE.npz. The data "
                "fashion_mnist_mini needs no download."
            ) from None
        arrays |= {f"x_{part}": np.asarray(source.data), f"y_{part}": np.asarray(source.targets)}
    if name != "MNIST":  # Its names are of the form "0 - zero".
        arrays["class_names"] = source.classes
    return arrays
