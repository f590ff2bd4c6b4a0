"""The recipes `table` and `mlp_table` beside CatBoost and AutoGluon, and the time that reading a table takes.

    pip install catboost
    python -m venv autogluon && autogluon/bin/pip install "autogluon.tabular[lightgbm,catboost,xgboost]"
    python benchmarks/tables.py compare DATA --autogluon autogluon/bin/python
    python benchmarks/tables.py compare DATA --rows 1000000 --splits 1 --table adult
    python benchmarks/tables.py reading

DATA has NAME.csv.gz for each table, and index.json, which gives each name's target, its task ("binary", "multiclass"
or "regression") and its dates. Error is 1 - AUC, log loss or RMSE on a held-out quarter of the rows. Times are those of
fitting and predicting, from a frame in memory. AutoGluon needs an older torch, and so an environment of its own.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import ensemblekit
from timing import machine, print_table, seconds

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--autogluon", help="The interpreter that has AutoGluon. Without it, that peer is left out.")
@click.option("--ours", multiple=True, default=("table", "mlp_table"), show_default=True, help="Also: tabm.")
@click.option("--splits", default=3, show_default=True)
@click.option("--rows", default=12_000, show_default=True, help="The most rows that are used of one table.")
@click.option("--table", "names", multiple=True, help="Only this table.")
@click.option("--threads", default=1, show_default=True, help="For each entrant.")
@click.option("--jobs", default=1, show_default=True, help="Entrants that run side by side.")
def compare(
    data: Path,
    autogluon: str | None,
    ours: Sequence[str],
    splits: int,
    rows: int,
    names: Sequence[str],
    threads: int,
    jobs: int,
) -> None:
    """Errors as ratios to CatBoost's, and times."""
    names = names or list(json.loads((data / "index.json").read_text()))
    entrants = [*(["autogluon"] if autogluon else []), *ours, "catboost"]

    def measure(entrant: str, seed: int) -> list[dict[str, Any]]:
        python = autogluon if autogluon and entrant == "autogluon" else sys.executable
        command = [python, str(Path(__file__).with_name("table_entrants.py")), entrant, str(data), *names]
        command += [f"--seed={seed}", f"--rows={rows}", f"--threads={threads}"]
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
        lines = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
        click.echo(lines, err=True, nl=False)
        return [json.loads(line) for line in lines.splitlines() if line.startswith('{"entrant"')]

    with ThreadPoolExecutor(jobs) as pool:
        runs = [pool.submit(measure, entrant, seed) for entrant in entrants for seed in range(splits)]
        results = pd.DataFrame([record for run in runs for record in run.result()])
    print(f"{machine()}. Threads for each entrant: {threads}. Entrants at a time: {jobs}.")
    show(results, names, entrants)


def show(results: pd.DataFrame, names: Sequence[str], entrants: Sequence[str]) -> None:
    errors = results.pivot_table("error", ["table", "seed"], "entrant")[entrants]
    logs = np.log(errors.div(errors["catboost"], axis=0))
    ratios = np.exp(logs.groupby(level="table").mean())
    lines = [[name, *(f"{ratio:.3f}" for ratio in ratios.loc[name])] for name in names]
    lines.append(["geometric mean", *(f"{statistics.geometric_mean(ratios[own]):.3f}" for own in entrants)])
    by_split = np.exp(logs.groupby(level="seed").mean())
    lines.append(["by split", *(", ".join(f"{ratio:.3f}" for ratio in by_split[own]) for own in entrants)])
    lines.append(["worst table", *(f"{ratios[own].max():.3f}" for own in entrants)])
    times = results.groupby("entrant")[["cpu", "wall"]].sum() / results["seed"].nunique()
    for clock, label in (("cpu", "CPU seconds for one split"), ("wall", "seconds on the clock")):
        lines.append([label, *(f"{times.loc[own, clock]:.0f}" for own in entrants)])
    print_table(["", *entrants], lines)


@main.command()
def reading() -> None:
    """Reading and encoding a CSV file, in training and in prediction, beside pandas.read_csv. The best of 3."""
    print(machine())
    lines = []
    for rows, columns in ((100_000, 20), (1_000_000, 20), (100_000, 200)):
        with tempfile.TemporaryDirectory() as folder:
            made_up_table(rows, columns).to_csv(path := Path(folder) / "table.csv", index=False)
            pandas, training, predicting = time_reading(path)
        ours = [f"{own:.2f} ({own / pandas:.1f}x)" for own in (training, predicting)]
        lines.append([f"{rows:,} x {columns}", f"{pandas:.2f}", *ours])
    print_table(["rows x columns", "pandas.read_csv", "training", "predict"], lines)


def made_up_table(rows: int, columns: int) -> pd.DataFrame:
    """Half of the columns are fractions, with some gaps, a quarter whole numbers and a quarter categories."""
    draw = np.random.default_rng(0)
    table: dict[str, np.ndarray] = {"y": draw.normal(size=rows).round(4)}
    for number in range(1, columns):
        if number % 2 == 0:
            table[f"x{number}"] = np.where(draw.random(rows) < 0.01, np.nan, draw.normal(size=rows).round(4))
        elif number % 4 == 1:
            table[f"x{number}"] = draw.integers(1000, size=rows)
        else:
            table[f"x{number}"] = draw.choice(["north", "east", "south", "west"], rows)
    return pd.DataFrame(table)


def time_reading(path: Path) -> list[float]:
    source = ensemblekit.evolve(ensemblekit.discover().of(ensemblekit.DataSource)["table"](), path=path, target="y")
    preprocessing = source.build(ensemblekit.Train()).preprocessing
    jobs = (
        lambda: pd.read_csv(path),
        lambda: source.build(ensemblekit.Train()),
        lambda: list(preprocessing.prepare(path, 4096)),
    )
    return [min(seconds(job) for _ in range(3)) for job in jobs]


if __name__ == "__main__":
    main()
