import csv
import io
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rich.console import Console
from rich.live import Live

import ensemblekit
from ensemblekit.cli.progress import Bar, Lines
from ensemblekit.contracts.kinds import KINDS
from helpers import CATALOG, picture_arrays, tables

ARRAYS = picture_arrays()
SMALL = ["--set", "learner=mlp", "--set", "train.epochs=2"]


def test_init_check_run_evaluate(cli, tiny_npz):
    assert cli("init", "fdl_resnet18", "mine.toml").exit_code == 0
    assert cli("init", "fdl_resnet18", "mine.toml").exit_code == 2
    assert "members: 2 x mlp" in cli("check", "mine.toml", *SMALL).stdout

    printed = cli("run", "mine.toml", "--data", tiny_npz, *SMALL).stdout
    (folder,) = Path("runs").iterdir()
    for part in (
        "epoch 1/1",
        "validation",
        "left",
        "member 1: mlp",
        "ensemble by mean_probability",
        "ensemble",
        str(folder),
    ):
        assert part in printed
    assert "\x1b" not in printed
    accuracy = json.loads((folder / "metrics.json").read_text())["test"]["accuracy"]
    assert f"{accuracy:.2%}" in cli("evaluate", folder).stdout
    assert json.loads(cli("evaluate", folder, "--json").stdout)["accuracy"] == accuracy


def test_a_terminal_gets_a_live_bar(tiny_npz, tmp_path):
    console = Console(file=io.StringIO(), force_terminal=True, width=120)
    with Live(console=console, auto_refresh=False) as live:
        ensemblekit.run(tables(), data=tiny_npz, out=tmp_path, observer=Bar(False, live))
    last_frame = console.file.getvalue().rpartition("stage 1, epoch 2/2")[2]
    assert all(part in last_frame for part in ("━", "100%", "left", "loss", "validation"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "fdl_resnet81"], "Did you mean 'fdl_resnet18'"),
        (["run", "recipes/fdl_resnet18.toml"], "The shipped one is called fdl_resnet18"),
        (["run", "fdl_resnet18", "--set", "train.epoch=1", "--set", "seed=x"], "2 mistakes"),
        (["run", "fdl_resnet18", "--data", "absent.npz"], "no file or folder absent.npz"),
        (["run", "fdl_resnet18", "--device", "gpu"], "no device 'gpu'"),
        (["run", "fdl_resnet18", "--resume"], "needs --out"),
        (["check", "fdl_resnet18", *SMALL, "--set", 'method.layers=["x"]'], "no layer matches"),
        (["list", "learnr"], "Did you mean 'learner'"),
        (["predict", ".", "a.png"], "not a run folder"),
    ],
)
def test_mistakes_exit_with_2_and_write_nothing(cli, arguments, cause):
    result = cli(*arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert not list(Path().iterdir())


def test_a_failed_run_exits_with_1(cli, tiny_npz):
    result = cli("run", "fdl_resnet18", "--data", tiny_npz, *SMALL, "--set", "train.optimizer={name='sgd',lr=1e18}")
    assert (result.exit_code, "diverged" in result.stderr) == (1, True)


def test_ctrl_c_prints_a_command_that_finishes_the_run(cli, tiny_npz, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Lines, "epoch_ended", lambda *_: os.kill(os.getpid(), signal.SIGINT))
        stopped = cli("run", "fdl_resnet18", "--data", tiny_npz, *SMALL, "--out", "my run")
    assert stopped.exit_code == 130
    command = shlex.split(stopped.stderr.partition("ensemblekit ")[2])
    assert "The results are in my run" in cli(*command).stdout
    assert "has already finished" in cli(*command).stdout


def test_list_describes_every_component(cli):
    for kind in KINDS:
        for name, _, cls in CATALOG.of(kind).claims():
            assert vars(cls).get("__doc__"), name
            assert "Options:" in cli("list", kind.kind, name).stdout
    assert '"fused" or "paper" (default "fused")' in cli("list", "methods", "fdl").stdout


def test_predict_reads_arrays_and_images_alike(cli, finished_run, tiny_npz):
    Path("photos").mkdir()
    for number in range(3):
        Image.fromarray(ARRAYS["x_test"][number]).convert("RGB").save(f"photos/{number}.PNG")
    Path("photos/.DS_Store").touch()
    assert cli("predict", finished_run.folder, tiny_npz, "photos", "--output", "out.csv").exit_code == 0
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert list(rows[0]) == ["input", "prediction", "confidence"]
    assert [row["input"] for row in rows[89:91]] == [f"{tiny_npz}[89]", str(Path("photos/0.PNG"))]
    wanted = finished_run.ensemble.predict_proba(ARRAYS["x_test"][[*range(90), 0, 1, 2]])
    assert [row["prediction"] for row in rows] == [["ant", "bee", "cat"][k] for k in wanted.argmax(1)]
    np.testing.assert_allclose([float(row["confidence"]) for row in rows], wanted.max(1), rtol=1e-5)


def test_a_failed_prediction_keeps_the_old_output(cli, finished_run, tiny_npz):
    Path("out.csv").write_text("old")
    Path("broken.png").write_text("not a picture")
    result = cli("predict", finished_run.folder, tiny_npz, "broken.png", "--output", "out.csv")
    assert (result.exit_code, "broken.png" in result.stderr) == (2, True)
    assert Path("out.csv").read_text() == "old"


def test_class_names_stay_text(cli):
    np.savez("odd.npz", **ARRAYS, class_names=["=1+1", "[bold]x[/]", "\x1b[2J"])
    printed = cli(
        "run",
        "deep",
        "--data",
        "odd.npz",
        *SMALL,
        "--set",
        "method=custom",
        "--set",
        "decomposition=one_vs_all",
        "--out",
        "r",
    ).stdout
    assert "[bold]x[/] vs" in printed
    assert "\\x1b[2J vs" in printed
    predictions = {row["prediction"] for row in csv.DictReader(cli("predict", "r", "odd.npz").stdout.splitlines())}
    assert predictions == {"'=1+1", "[bold]x[/]", "\\x1b[2J"}


def test_a_command_that_loads_torchvision_ends_in_silence(tiny_npz):
    command = [sys.executable, "-m", "ensemblekit", "check", "single", "--data", tiny_npz, "--set", "learner=resnet18"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""
