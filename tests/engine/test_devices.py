import numpy as np
import pytest
import torch

import ensemblekit
from ensemblekit.engine.devices import choose_device
from helpers import pictures, same, tables, weights


@pytest.mark.parametrize(("cuda", "mps", "chosen"), [(1, True, "cuda:0"), (0, True, "mps"), (0, False, "cpu")])
def test_the_best_device_is_chosen(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cuda))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert str(choose_device()) == chosen


def test_a_missing_device_is_named():
    with pytest.raises(ensemblekit.UsageError, match="no device 'cuda:99'"):
        choose_device("cuda:99")


@pytest.mark.skipif(choose_device().type == "cpu", reason="needs a GPU")
@pytest.mark.parametrize("method", ["fdl", "bagging", "snapshot"])
def test_a_gpu_run_repeats_and_loads_on_a_cpu(method, tiny_npz, tmp_path):
    recipe = tables(method, "one_conv", {"epochs": 5, "augment": {"flip": True, "crop": 1}, "validation": 0.5})
    first, second = (ensemblekit.run(recipe, data=tiny_npz, out=tmp_path / name) for name in "ab")
    assert same(weights(first.ensemble), weights(second.ensemble))
    images, _ = pictures()
    np.testing.assert_array_equal(ensemblekit.load(tmp_path / "a").predict(images), first.ensemble.predict(images))


def test_bfloat16_learns_and_keeps_float32_weights(tiny_npz, tmp_path):
    result = ensemblekit.run(tables("fdl", train={"precision": "bfloat16"}), data=tiny_npz, out=tmp_path)
    assert result.metrics["test"]["accuracy"] > 0.9
    assert {parameter.dtype for parameter in result.ensemble.parameters()} == {torch.float32}
