"""A table of texts with a column `split`, as the files that a recipe takes."""

from pathlib import Path
from typing import Any

import pandas as pd


def read_parts(path: Path) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The training rows, the test rows, and the names of the targets."""
    table = pd.read_csv(path, keep_default_na=False)
    train, test = (table[table["split"] == part].drop(columns="split") for part in ("train", "test"))
    return train, test, [name for name in train.columns if name != "text"]


def write_parts(path: Path, folder: Path) -> tuple[Path, dict[str, Any]]:
    """Gives the training file, and the settings that name the targets and the test file."""
    train, test, targets = read_parts(path)
    folder.mkdir(parents=True, exist_ok=True)
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    return folder / "train.csv", {"data.target": targets, "data.test": str(folder / "test.csv")}
