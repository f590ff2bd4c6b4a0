"""Every method and every contract obeys an accelerator's rules."""

import numpy as np
import pytest
import torch

import ensemblekit
import situations
from ensemblekit import Observer, UsageError
from ensemblekit.engine.batches import Batches
from ensemblekit.engine.phase import PhaseRun
from every_method import METHODS
from helpers import same, tables, weights
from pretend_device import DEVICE, pretend_device

pytestmark = pytest.mark.filterwarnings("ignore:.*to a meta parameter")  # On this device that does copy.


@pytest.mark.parametrize("name", METHODS)
def test_a_method_runs_there_and_a_step_makes_no_transfer(name, tiny_npz, tmp_path, monkeypatch):
    by_step, step, read = [], PhaseRun.step, Batches.epoch

    def counted_step(self, batch, at, *more):
        before = len(device.transfers)
        made = step(self, batch, at, *more)
        by_step.append(device.transfers[before:] if at.step else [])  # The first may send its constants.
        return made

    def counted_batches(*arguments):
        before = None  # An epoch's order of rows is sent with its first batch.
        for batch in read(*arguments):
            by_step.append([] if before is None else device.transfers[before:])
            yield batch
            before = len(device.transfers)

    monkeypatch.setattr(PhaseRun, "step", counted_step)
    monkeypatch.setattr(Batches, "epoch", counted_batches)
    with pretend_device() as device:
        there = ensemblekit.run(METHODS[name], data=tiny_npz, out=tmp_path / "there")
    assert there.metrics["device"] == "meta"
    assert there.ensemble.training_rows.novelty is not None
    assert len(by_step) > 10
    new_bases = 3 if name == "endc with a shared layer" else 0  # rotated_adam finds each on the CPU.
    assert len([transfers for transfers in by_step if transfers]) == new_bases
    assert "aten._local_scalar_dense" in device.transfers
    monkeypatch.undo()
    here = ensemblekit.fit(METHODS[name], tiny_npz, device="cpu", test=0.2)
    assert there.metrics["test"]["nll"] == pytest.approx(here.metrics["test"]["nll"], abs=0.02)


@pytest.mark.parametrize("name", situations.SITUATIONS)
def test_a_contract_trains_resumes_and_predicts_there(name, tmp_path):
    class Stopping(Observer):
        def epoch_ended(self, record):
            if record["epoch"] == 2:
                raise KeyboardInterrupt

    recipe, inputs = situations.saved(name, tmp_path) | {"speed": {"checkpoint_seconds": 0}}, situations.inputs_of(name)
    options = {"out": tmp_path / "run", "resume": True, "catalog": situations.CATALOG}
    with pretend_device():
        with pytest.raises(KeyboardInterrupt):
            ensemblekit.run(recipe, observer=Stopping(), **options)
        result = ensemblekit.run(recipe, **options)
        loaded = ensemblekit.load(result.folder, device="auto", catalog=situations.CATALOG)
        assert loaded.device == DEVICE
        found = (
            situations.answers(loaded, inputs),
            loaded.predict(inputs),
            loaded.predict_members(inputs),
            loaded.uncertainty(inputs),
        )
        assert ensemblekit.evaluate(result.folder, catalog=situations.CATALOG)["rows"] == result.metrics["test"]["rows"]
    np.testing.assert_allclose(found[0], situations.answers(result.ensemble, inputs), atol=1e-5, rtol=0)
    np.testing.assert_allclose(found[3]["novelty"], result.ensemble.uncertainty(inputs)["novelty"], atol=1e-3, rtol=0)


def test_where_a_device_cannot_run_a_model_auto_falls_back_to_the_cpu(tiny_npz, tmp_path):
    recipe = tables(learner="one_conv")
    with pretend_device(lacking=[torch.ops.aten.max_pool2d_with_indices_backward]):
        result = ensemblekit.run(recipe, data=tiny_npz, out=tmp_path / "auto")
        with pytest.raises(UsageError, match="meta cannot run this model"):
            ensemblekit.run(recipe, data=tiny_npz, out=tmp_path / "asked", device=DEVICE)
    assert result.metrics["device"] == "cpu"
    assert "so the CPU does" in result.metrics["notes"][0]
    assert same(
        weights(result.ensemble),
        weights(ensemblekit.run(recipe, data=tiny_npz, out=tmp_path / "cpu", device="cpu").ensemble),
    )
    with pretend_device(lacking=[torch.ops.aten.convolution]), pytest.warns(UserWarning, match="so the CPU does"):
        assert ensemblekit.load(result.folder, device="auto").device.type == "cpu"
