import pytest
from torch import nn

import ensemblekit
from ensemblekit import UsageError
from helpers import make_job, pictures, tables


@pytest.mark.parametrize(("members", "hidden"), [(1, [60_000, 20_000]), (5000, [1000, 1000])])
def test_a_model_too_large_is_refused_before_its_weights_are_filled(members, hidden, monkeypatch):
    monkeypatch.setattr("ensemblekit.runs.preparing.room_for_training", lambda: 1e9)
    with pytest.raises(UsageError, match="too large for this machine's memory"):
        make_job(tables({"name": "deep", "members": members}, {"name": "mlp", "hidden": hidden}))


def test_copies_of_a_callers_module_are_counted_too(monkeypatch):
    monkeypatch.setattr("ensemblekit.runs.preparing.room_for_training", lambda: 1e5)
    with pytest.raises(UsageError, match="500 member"):
        ensemblekit.fit(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), *pictures(), members=500)
