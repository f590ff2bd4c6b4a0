"""The classic methods on all of Fashion-MNIST: the study in docs/which-method.md.

    python benchmarks/which_method.py DATA_FOLDER --plot docs/which-method.png

Each recipe trains for 15 epochs, at the best of three rates by the validation loss of seed 0, and then with two more
seeds. Times are CPU seconds on one thread. Runs are kept under --out, so it can be stopped and continued, and several
processes can each take --only some methods.
"""

import json
import statistics
import time
import tomllib
from importlib.resources import files
from pathlib import Path

import click
import numpy as np
import torch
from scipy.ndimage import gaussian_filter

import ensemblekit
from ensemblekit.cli.memory import keep_freed_memory
from timing import machine, print_table
from which_method_plot import FAMILIES, Figures, draw

EPOCHS, SEEDS, RATE_FACTORS = 15, 3, (1 / 3, 1, 3)
# The deviations of the noise, in grey levels of 255, and of the blur, in pixels.
NOISE, BLUR = 25, 1.0
COLUMNS = {
    "accuracy": "{:.2f}",
    "log loss": "{:.3f}",
    "ECE": "{:.1f}",
    "with noise": "{:.1f}",
    "with blur": "{:.1f}",
    "AUROC": "{:.2f}",
    "training": "{:.0f}",
    "prediction": "{:.2f}",
}


def corrupted(images: np.ndarray) -> dict[str, np.ndarray]:
    noisy = images + np.random.default_rng(0).normal(0, NOISE, images.shape)
    changed = {"with noise": noisy, "with blur": gaussian_filter(images.astype(float), (0, BLUR, BLUR))}
    return {name: own.clip(0, 255).round().astype(np.uint8) for name, own in changed.items()}


def train_and_measure(method: str, rate: float, seed: int, data: Path) -> Figures:
    arrays, digits = dict(np.load(data / "fashion_mnist.npz")), np.load(data / "mnist.npz")["x_test"]
    x, y = arrays["x_test"], arrays["y_test"]
    settings = {"epochs": EPOCHS, "optimizer": {"lr": rate}, "seed": seed, "test_data": (x, y)}
    started = time.process_time()
    model = ensemblekit.fit(method, arrays["x_train"], arrays["y_train"], device="cpu", **settings)  # type: ignore[arg-type]
    trained = time.process_time()
    familiar = model.predict_proba(x)
    predicted = time.process_time()

    entropies = torch.special.entr(torch.from_numpy(np.concatenate([model.predict_proba(digits), familiar]))).sum(1)
    test = model.metrics["test"]
    return {
        "validation loss": model.metrics["validation"]["nll"],
        "accuracy": 100 * test["accuracy"],
        "log loss": test["nll"],
        "ECE": 100 * test["ece"],
        **{name: 100 * float((model.predict(own) == y).mean()) for name, own in corrupted(x).items()},
        "AUROC": ensemblekit.binary_auc(entropies, torch.arange(len(entropies)) < len(digits)).item(),
        "training": trained - started,
        "prediction": predicted - trained,
    }


def study(method: str, data: Path, out: Path) -> tuple[float, list[Figures]]:
    """The chosen rate, and each seed's figures at it."""

    def figures(rate: float, seed: int) -> Figures:
        kept = out / f"{method}-{rate:g}-{seed}.json"
        if not kept.exists():
            kept.write_text(json.dumps(train_and_measure(method, rate, seed, data)))
        return dict(json.loads(kept.read_text()))

    recipe = tomllib.loads((files("ensemblekit_recipes") / f"{method}.toml").read_text(encoding="utf-8"))
    rates = [recipe["train"]["optimizer"]["lr"] * factor for factor in RATE_FACTORS]
    rate = min(rates, key=lambda own: figures(own, 0)["validation loss"])
    return rate, [figures(rate, seed) for seed in range(SEEDS)]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice([own for family in FAMILIES.values() for own in family]))
@click.option("--out", type=click.Path(path_type=Path), default="runs/which_method", show_default=True)
@click.option("--plot", type=click.Path(path_type=Path))
def main(data: Path, only: tuple[str, ...], out: Path, plot: Path | None) -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
    out.mkdir(parents=True, exist_ok=True)
    means, rows = {}, []
    for method in only or [own for family in FAMILIES.values() for own in family]:
        rate, runs = study(method, data, out)
        means[method] = {name: statistics.mean(run[name] for run in runs) for name in COLUMNS}
        cells = [form.format(means[method][name]) for name, form in COLUMNS.items()]
        cells[0] += f" ± {statistics.stdev(run['accuracy'] for run in runs):.2f}"
        rows.append([f"`{method}`", f"{rate:g}", *cells])
        click.echo("  ".join(rows[-1]), err=True)
    print(machine())
    print_table(["", "rate", *COLUMNS], rows)
    if plot:
        draw(means, plot)


if __name__ == "__main__":
    main()
