import gc
import os

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import ensemblekit
from ensemblekit.cli.main import main
from ensemblekit.cli.memory import keep_freed_memory
from helpers import picture_arrays, tables


@pytest.fixture(autouse=True)
def reports_only_where_tested(request, monkeypatch):
    """Drawing one takes longer than most tests' training."""
    if "report" not in request.node.nodeid:
        monkeypatch.setattr("ensemblekit.runs.running.write_report", lambda *_: None)


def pytest_configure(config):
    """Tests expect the CPU's rounding. Those in test_gpu.py get the GPU if they are run alone."""
    if not all("test_gpu.py" in argument for argument in config.args):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_finish():
    """The collector would go through all the libraries' objects again and again."""
    gc.freeze()
    gc.set_threshold(100_000)
    keep_freed_memory()


def pytest_unconfigure():
    gc.unfreeze()


@pytest.fixture
def two_threads():
    """`make test` gives each of its processes one. Afterwards the number is put back, whatever the test set."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def catalog():
    return ensemblekit.discover()


@pytest.fixture(scope="session")
def tiny_npz(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "tiny.npz"
    np.savez(path, **picture_arrays(), class_names=np.array(["ant", "bee", "cat"]))
    return path


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, tiny_npz):
    """Shared between tests, so copy its folder before changing it."""
    recipe = tables("fdl", train={"validation": 0.5})
    return ensemblekit.run(recipe, data=tiny_npz, out=tmp_path_factory.mktemp("runs") / "run", device="cpu")


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
