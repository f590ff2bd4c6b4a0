"""Real processes, on the loopback address or in network namespaces of their own."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
import tomli_w
import torch

import ensemblekit
import situations
from helpers import EXAMPLE_PLUGIN, custom, tables

SGD = {"optimizer": {"name": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}, "validation": 0.5}
CONV, DROPOUT = {"name": "one_conv", "filters": 2}, {"name": "mlp", "hidden": [8], "dropout": 0.2}
HEAD = {"objectives": ["task"], "update": "aggregator", "reuse_outputs": True}
RECIPES = {
    "bagging": tables({"name": "bagging", "members": 5}, DROPOUT, SGD | {"keep": "best_per_member"}),
    "fused": tables({"name": "fdl", "members": 5, "strength": 100}, CONV, SGD),
    "paper": tables({"name": "fdl", "members": 5, "schedule": "paper"}, CONV, SGD),
    "cka": tables({"name": "deep", "members": 4}, CONV, SGD, diversity=["cka", "mutual_learning"]),
    "head": tables(custom({"objectives": ["task"]}, HEAD, members=4), CONV, SGD),
    "snapshot": tables({"name": "snapshot", "members": 4}, CONV, SGD | {"epochs": 4}),
    "dropout": tables({"name": "mc_dropout", "members": 4}, DROPOUT, SGD),
    "swag": tables({"name": "swag", "members": 4}, CONV, SGD),
    "soup": tables({"name": "soup", "members": 4}, CONV, SGD),
    "boosting": tables({"name": "gradient_boosting", "members": 4}, CONV, SGD | {"epochs": 1}),
}
# With fewer models than ranks, and no batch norm. Batches of 37 rows divide unevenly.
PLAIN = {"name": "mlp", "hidden": [8]}
REPLICATED = SGD | {"batch_size": 37, "augment": {"flip": True, "crop": 1}, "clip": 1, "class_weights": [1, 2, 3]}
SCALE_FREE = {"name": "feature_difference", "scale_free": True}
RECIPES |= {
    f"replicas of {name}": tables(method, PLAIN, REPLICATED | train, diversity=diversity)
    for name, (method, train, diversity) in {
        "fused": ({"name": "fdl", "strength": 300}, {}, []),
        "paper": ({"name": "fdl", "schedule": "paper"}, {}, []),
        "bagging": ({"name": "bagging", "members": 3}, {"keep": "best_per_member"}, []),
        "features": ({"name": "deep", "members": 2}, {}, ["cka", SCALE_FREE]),
        "adversarial": ({"name": "adversarial", "members": 2}, {}, []),
        "small batches": ("single", {"batch_size": 7, "epochs": 1}, []),
    }.items()
}
PROGRAM = """
import json, sys, torch, ensemblekit, situations
from ensemblekit.runs import running
running.write_report = lambda *_: None
torch.distributed.init_process_group("gloo")
options = {"device": "cpu", "catalog": situations.CATALOG}
for name, recipe in json.loads(sys.argv[1]).items():
    for _ in range(2):
        ensemblekit.run(recipe, out=name, resume=True, **options)
fitted = ensemblekit.fit("mlp", situations.X, situations.Y, method="kfold", epochs=2, **options)
print("loss", fitted.metrics["validation"]["nll"])

class Counting(torch.utils.data.TensorDataset):
    reads = 0
    def __getitem__(self, index):
        self.reads += 1
        return super().__getitem__(index)

reads = []
for epochs in (1, 3):
    rows = Counting(torch.tensor(situations.X), torch.tensor(situations.Y))
    ensemblekit.fit("mlp", rows, members=2, epochs=epochs, validation=0, workers=0, **options)
    reads.append(rows.reads)
print("reads in an epoch", (reads[1] - reads[0]) / 2)
"""


@pytest.fixture
def loopback():
    """The first rank's address, and for each machine what starts a command there and its network interface."""
    return "127.0.0.1", [([], socket.if_indextoname(1))]


@pytest.fixture
def two_namespaces():
    """As `loopback`, with two machines on one cable."""
    names = [f"ranks{os.getpid()}{letter}" for letter in "ab"]
    commands = [f"netns add {name}" for name in names]
    commands.append(f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}")
    for number, name in enumerate(names, 1):
        commands += [f"-n {name} {rest}" for rest in (f"addr add 10.0.0.{number}/24 dev cable", "link set cable up")]
        commands.append(f"-n {name} link set lo up")
    if not shutil.which("ip"):
        pytest.skip("needs the program ip")
    try:
        if any(subprocess.run(["ip", *command.split()], capture_output=True).returncode for command in commands):
            pytest.skip("needs the right to make network namespaces")
        yield "10.0.0.1", [(["ip", "netns", "exec", name], "cable") for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def launch(network, *arguments, cwd):
    """Four ranks, as torchrun starts them, but with no agent that would end the others when one is lost."""
    address, machines = network
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        place = {"MASTER_ADDR": address, "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "4"}
    place |= {"PYTHONPATH": str(EXAMPLE_PLUGIN.parent), "OMP_NUM_THREADS": "1"}
    return [
        subprocess.Popen(
            [*start, sys.executable, *map(str, arguments)],
            env=os.environ | place | {"RANK": str(rank), "LOCAL_RANK": str(rank), "GLOO_SOCKET_IFNAME": interface},
            cwd=cwd,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank, (start, interface) in enumerate(sorted(machines * (4 // len(machines))))
    ]


def finish(processes):
    try:
        return [(process.communicate(timeout=240)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def assert_same_run(folder, alone):
    torch.testing.assert_close(
        ensemblekit.load(folder, catalog=situations.CATALOG).state_dict(),
        alone.ensemble.state_dict(),
        atol=1e-3,
        rtol=1e-3,
    )
    history = [json.loads(line) for line in (folder / "history.jsonl").read_text().splitlines()]
    torch.testing.assert_close(
        [r["losses"] for r in history], [r["losses"] for r in alone.history], atol=1e-3, rtol=1e-3
    )


def test_four_ranks_take_the_steps_of_one_process(tiny_npz, tmp_path, monkeypatch, loopback):
    recipes = {name: recipe | {"data": {"name": "arrays", "path": str(tiny_npz)}} for name, recipe in RECIPES.items()}
    # Replicas draw their own dropout.
    monkeypatch.setitem(situations.MLP, "dropout", 0.0)
    recipes |= {name: situations.saved(name, tmp_path) for name in situations.SITUATIONS}
    fitted = ensemblekit.fit("mlp", situations.X, situations.Y, method="kfold", epochs=2, device="cpu")
    for printed, status in finish(launch(loopback, "-c", PROGRAM, json.dumps(recipes), cwd=tmp_path)):
        assert (status, f"reads in an epoch {len(situations.X) / 2}" in printed) == (0, True), printed
        assert float(printed.split()[1]) == pytest.approx(fitted.metrics["validation"]["nll"], abs=1e-3)
    for name, recipe in recipes.items():
        alone = ensemblekit.run(recipe, out=tmp_path / f"{name}-alone", device="cpu", catalog=situations.CATALOG)
        assert_same_run(tmp_path / name, alone)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("network", ["loopback", "two_namespaces"])
def test_a_lost_rank_ends_the_job_which_resumes_in_one_process(network, request, tiny_npz, tmp_path):
    recipe = tables("fdl", PLAIN, SGD | {"epochs": 25, "checkpoint_seconds": 0})
    (tmp_path / "recipe.toml").write_text(tomli_w.dumps(recipe | {"data": {"name": "arrays", "path": str(tiny_npz)}}))
    command = ["-m", "ensemblekit", "run", "recipe.toml", "--out", "run", "--device", "cpu"]
    processes = launch(request.getfixturevalue(network), *command, cwd=tmp_path)
    history = tmp_path / "run/history.jsonl"
    while processes[0].poll() is None and not (history.exists() and history.read_text().count("\n") > 3):
        time.sleep(0.005)
    processes[3].send_signal(signal.SIGKILL)
    (printed, status), (silent, _), *_ = finish(processes)
    assert (status, "contact with another rank was lost" in printed, "epoch" in silent) == (1, True, False), printed

    ensemblekit.run(tmp_path / "recipe.toml", out=tmp_path / "run", resume=True, device="cpu")
    assert_same_run(tmp_path / "run", ensemblekit.run(tmp_path / "recipe.toml", out=tmp_path / "alone", device="cpu"))
