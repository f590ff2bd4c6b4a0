"""The comparisons in docs/fdl.md and docs/methods.md.

    python benchmarks/fdl_studies.py STUDY DATA

DATA is a folder with mnist.npz and cifar10.npz. Runs are kept under --out, so a study can be continued.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

import ensemblekit
from timing import print_table

Tables = dict[str, Any]
DECAY = 5e-4
ADAMW = {"name": "adamw", "lr": 0.01, "weight_decay": 0.1}
DIVERSITY = ("cka", "mutual_learning", "negative_correlation")


def sgd(lr: float, decay: float) -> Tables:
    return {"name": "sgd", "lr": lr, "momentum": 0.9, "nesterov": True, "weight_decay": decay}


def small_cifar(method: str, *, lr: float = 0.2, decay: float = DECAY, **options: Any) -> Tables:
    """A ResNet-8 of width 8, for 10 epochs on 4,500 rows, with 1,500 more for validation."""
    train = {"rows": 6000, "validation": 0.25, "epochs": 10, "batch_size": 64, "augment": {"flip": True, "crop": 4}}
    return {
        "learner": {"name": "resnet8", "width": 8},
        "method": {"name": method, **options},
        "train": train | {"optimizer": sgd(lr, decay)},
    }


def show(recipes: Mapping[str, Tables | str], data: Path, out: Path, **options: Any) -> None:
    comparison = ensemblekit.compare(recipes, data=data, out=out, **options)
    print(comparison.title)
    print_table(*comparison.table())
    print("\n".join(comparison.verdicts()), end="\n\n", flush=True)


def width(data: Path, out: Path) -> None:
    """One network of M filters against pairs of M/2, at the rate and decay of the authors' MNIST code."""

    def mnist(method: Tables, filters: int, decay: float) -> Tables:
        learner = {"name": "one_conv", "filters": filters}
        return {"learner": learner, "method": method, "train": {"epochs": 3, "optimizer": sgd(0.01, decay)}}

    for filters in (2, 4, 8, 16, 32, 64):
        recipes = {
            f"FDL, 2 x {filters // 2}": mnist({"name": "fdl"}, filters // 2, 1e-4),
            f"single, {filters}": mnist({"name": "single"}, filters, 1e-4),
            f"independent, 2 x {filters // 2}": mnist({"name": "deep", "members": 2}, filters // 2, 2e-4),
        }
        show(recipes, data / "mnist.npz", out, seeds=3)


def table(data: Path, out: Path) -> None:
    """The paper's Table 1, in small."""
    recipes = {
        "independent x2": small_cifar("deep", members=2),
        "single": small_cifar("single"),
        "snapshot x3": small_cifar("snapshot", members=3),
        "fast geometric x3": small_cifar("fast_geometric", members=3),
        "Auto-Ensemble x3": small_cifar("auto_ensemble", members=3),
        "FDL x2": small_cifar("fdl"),
    }
    show(recipes, data / "cifar10.npz", out)


def ablation(data: Path, out: Path) -> None:
    """FDL with and without its losses at matched weight decay, and its two schedules."""
    recipes = {
        "FDL x2": small_cifar("fdl"),
        "independent x2, twice the decay": small_cifar("deep", members=2, decay=2 * DECAY),
        "FDL x2, strength 100": small_cifar("fdl", strength=100),
        "FDL x2, paper schedule": small_cifar("fdl", schedule="paper"),
    }
    show(recipes, data / "cifar10.npz", out)


def tune(data: Path, out: Path) -> None:
    """The rate and the weight decay of one plain network, on the validation rows."""
    settings = [(0.1, DECAY), (0.05, DECAY), (0.2, DECAY), (0.1, 4 * DECAY)]
    recipes = {f"rate {lr}, decay {decay}": small_cifar("single", lr=lr, decay=decay) for lr, decay in settings}
    show(recipes, data / "cifar10.npz", out, seeds=2, on="validation")


def narrow_cifar(method: Any, lr: float = 0.01, **more: Any) -> Tables:
    """Four one-convolution networks of 8 filters, for 3 epochs on all of CIFAR-10."""
    return {
        "learner": {"name": "one_conv", "filters": 8},
        "method": {"name": method, "members": 4},
        "train": {"epochs": 3, "optimizer": {"name": "adam", "lr": lr}},
        **more,
    }


def search(data: Path, out: Path) -> None:
    """What beats independent members, if they are narrow? Judged on the validation rows."""
    recipes = {f"independent, rate {lr}": narrow_cifar("deep", lr) for lr in (0.01, 0.003, 0.02)} | {
        "independent, AdamW": narrow_cifar("deep", train={"epochs": 3, "optimizer": ADAMW}),
        "independent, mean logit": narrow_cifar("deep", aggregator="mean_logit"),
        "independent, head": narrow_cifar("deep", aggregator="conv1x1"),
        "FDL": narrow_cifar("fdl"),
        **{name: narrow_cifar("deep", diversity=[name]) for name in DIVERSITY},
        "fusion": narrow_cifar("fusion"),
    }
    show(recipes, data / "cifar10.npz", out, seeds=3, on="validation")


def search_resnets(data: Path, out: Path) -> None:
    """The same question for pairs of small ResNets."""
    recipes = {f"independent, rate {lr}": small_cifar("deep", members=2, lr=lr) for lr in (0.2, 0.3)} | {
        **{name: small_cifar("deep", members=2) | {"diversity": [name]} for name in DIVERSITY},
        "fusion": small_cifar("fusion", members=2),
    }
    show(recipes, data / "cifar10.npz", out, seeds=3, on="validation")


def confirm(data: Path, out: Path) -> None:
    """The search's winner on the test rows, with seeds that the search did not use."""
    recipes: dict[str, Tables | str] = {
        "independent": narrow_cifar("deep"),
        "independent, head": narrow_cifar("deep", aggregator="conv1x1"),
        "single, 32 filters": narrow_cifar("single", learner={"name": "one_conv", "filters": 32})
        | {"method": "single"},
        "fusion_cifar10": "fusion_cifar10",
    }
    show(recipes, data / "cifar10.npz", out, overrides={"seed": 100})


STUDIES: dict[str, Callable[[Path, Path], None]] = {
    study.__name__: study for study in (width, tune, table, ablation, search, search_resnets, confirm)
}


@click.command(help=__doc__)
@click.argument("study", type=click.Choice(list(STUDIES)))
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), default="runs/studies")
def main(study: str, data: Path, out: Path) -> None:
    STUDIES[study](data, out)


if __name__ == "__main__":
    main()
