"""A few batches of five recipes, whose losses a change of design must not move. The JSON is from release 0.1.0."""

import json
from pathlib import Path

import numpy as np
import pytest

import ensemblekit

STORED = Path(__file__).with_name("loss_curves.json")
FEW = {"train.rows": 400, "train.epochs": 3}
TABLE = {
    "data": {"name": "table", "target": "y", "encoder": "plain"},
    "learner": {"name": "mlp", "hidden": [128, 64], "dropout": 0.1},
    "method": {"name": "deep", "members": 5},
    "train": {"split_copies": True, "batch_size": 64, "keep": "best", "optimizer": {"name": "adamw", "lr": 0.003}},
}
RECIPES = {
    "fdl_resnet18": ("fdl_resnet18", {"train.rows": 70, "train.epochs": 2, "train.batch_size": 64}),
    "endc_mini": ("endc_mini", FEW),
    "deep": ("deep", FEW),
    "snapshot": ("snapshot", FEW),
    "mlp_table": (TABLE, FEW),
}


def curve(name, folder):
    recipe, overrides = RECIPES[name]
    if recipe is TABLE:
        a, b, noise = np.random.default_rng(0).normal(size=(3, 600))
        rows = zip(a, np.where(b > 0, "u", "v"), 3 * a + (b > 0) + noise, strict=True)
        (data := folder / "rows.csv").write_text("a,b,y\n" + "".join(f"{a:.4f},{b},{y:.4f}\n" for a, b, y in rows))
    else:
        with np.load(next(Path(ensemblekit.__file__).parent.rglob("fashion_mnist_mini.npz"))) as shipped:
            np.savez(data := folder / "rows.npz", x_train=shipped["x_train"][:600], y_train=shipped["y_train"][:600])
    history = ensemblekit.run(recipe, data=data, overrides=overrides, out=folder / name, device="cpu").history
    return [
        [*(loss for phase in record["losses"].values() for loss in phase.values()), record["validation"]["loss"]]
        for record in history
    ]


@pytest.mark.parametrize("name", RECIPES)
def test_the_losses_are_those_of_the_release(name, tmp_path):
    # Adam's first steps on a ResNet magnify the rounding by which processors differ.
    tolerance = 5e-2 if name in ("fdl_resnet18", "endc_mini") else 2e-3
    for found, stored in zip(curve(name, tmp_path), json.loads(STORED.read_text())[name], strict=True):
        assert found == pytest.approx(stored, rel=tolerance, abs=tolerance / 10)
