"""Many members, rows, texts and photos, through the command line and through Python.

    python benchmarks/large.py

All on made-up data, which takes 1 GB of the temporary folder. A command's time is its whole process's. Python's is that
of the call, in a process with the default allocator. The encoders are downloaded once, and are cut down so that what
surrounds them shows.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

import ensemblekit
from features import RANDOM, write_arrays, write_photos, write_table
from timing import machine, print_table, seconds


def write_texts(name: str, rows: int) -> None:
    words = ["red", "green", "blue", "cat", "dog", "bird", "runs", "sleeps", "sings", "today", "never", "very"]
    texts = (" ".join(RANDOM.choice(words, RANDOM.integers(3, 20))) for _ in range(rows))
    Path(name).write_text("\n".join(["text,y", *(f"{text},{'cat' in text}" for text in texts)]))


class Case(NamedTuple):
    write: Callable[[str, int], None]
    data: str
    rows: int
    recipe: str
    settings: list[str]


MLPS = ["learner={name='mlp', hidden=[32]}", "train.epochs=1"]
SMALL_ENCODER = ["learner.model=timm/resnet18.a1_in1k", "learner.image_size=32", "learner.blocks=0", "train.epochs=1"]
FIRST_BLOCK = ["learner.left_out=5", "learner.blocks=0", "train.epochs=1"]
CASES = {
    "200 members": Case(write_arrays, "a.npz", 2_000, "deep", [*MLPS, "method.members=200"]),
    "2,000 members": Case(write_arrays, "a.npz", 2_000, "deep", [*MLPS, "method.members=2000"]),
    "1,000,000 rows": Case(write_table, "a.csv", 1_000_000, "deep", [*MLPS, "data.target=y"]),
    "`table`, 3,000 rows": Case(write_table, "a.csv", 3_000, "table", ["data.target=y"]),
    "`table`, 30,000 rows": Case(write_table, "a.csv", 30_000, "table", ["data.target=y"]),
    "`photos`, 200": Case(write_photos, "a", 200, "photos", SMALL_ENCODER),
    "`photos`, 20,000": Case(write_photos, "a", 20_000, "photos", SMALL_ENCODER),
    "`text`, 500": Case(write_texts, "a.csv", 500, "text", [*FIRST_BLOCK, "data.target=y"]),
    "`text`, 50,000": Case(write_texts, "a.csv", 50_000, "text", [*FIRST_BLOCK, "data.target=y"]),
}
JOBS = ["`run`", "`predict`, all rows", "with sets and novelty", "`shrink`"]


def timings(case: Case) -> Iterator[str]:
    def both(words: list[str], *calls: Callable[[], object]) -> str:
        command = [sys.executable, "-m", "ensemblekit", *words]
        shell = seconds(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))
        return f"{shell:.1f}, {sum(map(seconds, calls)):.1f}"

    case.write(case.data, case.rows)
    run = ["run", case.recipe, "--data", case.data, "--out", "run", *(f"--set={own}" for own in case.settings)]
    yield both(run, partial(ensemblekit.run, case.recipe, data=case.data, overrides=case.settings))
    model, data, predict = ensemblekit.load("run"), Path(case.data), ["predict", "run", case.data]
    yield both(predict, partial(model.predict, data))
    sure = [*predict, "--uncertainty", "--coverage", "0.9"]
    yield both(sure, partial(model.predict_set, data), partial(model.uncertainty, data))
    yield both(["shrink", "run", "--out", "small"], partial(ensemblekit.shrink, "run", out="again"))


@click.command(help=__doc__)
@click.option("--only", multiple=True, help="Cases whose names contain this.")
def main(only: tuple[str, ...]) -> None:
    rows = []
    for label, case in CASES.items():
        if not only or any(part in label for part in only):
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                rows.append([label, *timings(case)])
            click.echo("  ".join(rows[-1]), err=True)
    print(machine())
    print_table(["seconds by command, and in Python", *JOBS], rows)


if __name__ == "__main__":
    main()
