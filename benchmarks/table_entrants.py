"""One entrant of benchmarks/tables.py on one split of every table. It prints a line of JSON for each table.

AutoGluon's interpreter runs this file too, so each entrant imports its own library.
"""

import argparse
import json
import os
import tempfile
import time
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

METRICS = {"binary": "auc", "multiclass": "nll", "regression": "rmse"}
AUTOGLUON_METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "root_mean_squared_error"}


@dataclass(frozen=True)
class Split:
    """Classes are numbered from 0. `dates` names the columns that hold dates."""

    task: str
    dates: list[str]
    x_train: pd.DataFrame
    y_train: np.ndarray
    x_test: pd.DataFrame
    y_test: np.ndarray


def read_split(folder: Path, name: str, seed: int, most_rows: int) -> Split:
    """At most `most_rows` shuffled rows, of which a quarter are held out."""
    about = json.loads((folder / "index.json").read_text())[name]
    frame = pd.read_csv(folder / f"{name}.csv.gz", parse_dates=about["dates"], na_values=[" "])
    frame = frame.iloc[np.random.default_rng(seed).permutation(len(frame))[:most_rows]].reset_index(drop=True)
    y = frame.pop(about["target"]).to_numpy()
    y = y.astype(float) if about["task"] == "regression" else np.unique(y, return_inverse=True)[1]
    cut = len(frame) * 3 // 4
    return Split(about["task"], about["dates"], frame[:cut], y[:cut], frame[cut:], y[cut:])


def error(task: str, y: np.ndarray, answers: np.ndarray) -> float:
    """1 - AUC, log loss or RMSE, of probabilities (rows, classes) or values (rows,)."""
    if task == "binary":
        return 1 - float(roc_auc_score(y, answers[:, 1]))
    if task == "multiclass":
        return float(log_loss(y, answers / answers.sum(1, keepdims=True)))
    return float(root_mean_squared_error(y, answers))


def catboost(split: Split, threads: int) -> np.ndarray:
    """Its defaults, with text as its own categories. It takes no dates, so it gets their parts."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    categories = list(split.x_train.select_dtypes(exclude=["number", "datetime"]))

    def features(frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.fillna(dict.fromkeys(categories, ""))
        for name in split.dates:
            date = frame[name].dt
            frame[f"{name} weekday"], frame[f"{name} hour"], frame[f"{name} month"] = (
                date.day_of_week,
                date.hour,
                date.month,
            )
            frame[name] = (frame[name] - pd.Timestamp("2000-01-01")).dt.total_seconds()
        return frame

    kind = CatBoostRegressor if split.task == "regression" else CatBoostClassifier
    model = kind(cat_features=categories, thread_count=threads, verbose=False, allow_writing_files=False)
    model.fit(features(split.x_train), split.y_train)
    predict = model.predict if split.task == "regression" else model.predict_proba
    return np.asarray(predict(features(split.x_test)))


def autogluon(split: Split, threads: int) -> np.ndarray:
    """The preset medium, told the task and the metric, with every model that is installed."""
    from autogluon.tabular import TabularPredictor

    with tempfile.TemporaryDirectory() as folder:
        metric = AUTOGLUON_METRICS[split.task]
        model = TabularPredictor("__target", problem_type=split.task, eval_metric=metric, path=folder, verbosity=0)
        model.fit(split.x_train.assign(__target=split.y_train), presets="medium", num_cpus=threads)
        predict = model.predict if split.task == "regression" else model.predict_proba
        return np.asarray(predict(split.x_test))


def recipe(name: str | dict[str, Any], split: Split, threads: int) -> np.ndarray:
    """A recipe, told the task and the metric."""
    import torch

    import ensemblekit

    torch.set_num_threads(threads)
    task: ensemblekit.TaskKind = "regression" if split.task == "regression" else "classification"
    model = ensemblekit.fit(name, split.x_train, split.y_train, task=task, metric=METRICS[split.task])
    return np.asarray(model.predict(split.x_test) if task == "regression" else model.predict_proba(split.x_test))


def tabm(split: Split, threads: int) -> np.ndarray:
    """The recipe mlp_table with the learner tabm in place of its own."""
    import ensemblekit

    tables = tomllib.loads(ensemblekit.discover().recipes["mlp_table"].read_text(encoding="utf-8"))
    return recipe(tables | {"learner": "tabm"}, split, threads)


ENTRANTS: dict[str, Callable[[Split, int], np.ndarray]] = {
    "catboost": catboost,
    "autogluon": autogluon,
    "table": partial(recipe, "table"),
    "mlp_table": partial(recipe, "mlp_table"),
    "tabm": tabm,
}


def cpu_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entrant", choices=ENTRANTS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    for option in ("--seed", "--rows", "--threads"):
        parser.add_argument(option, type=int, required=True)
    given = parser.parse_args()
    entrant = ENTRANTS[given.entrant]

    # A first, small fit keeps imports out of the times.
    entrant(read_split(given.folder, given.tables[0], given.seed, 200), given.threads)
    for name in given.tables:
        split = read_split(given.folder, name, given.seed, given.rows)
        wall, cpu = time.perf_counter(), cpu_seconds()
        answers = entrant(split, given.threads)
        wall, cpu = time.perf_counter() - wall, cpu_seconds() - cpu
        found = {"entrant": given.entrant, "table": name, "seed": given.seed, "wall": wall, "cpu": cpu}
        print(json.dumps(found | {"error": error(split.task, split.y_test, answers)}), flush=True)


if __name__ == "__main__":
    main()
