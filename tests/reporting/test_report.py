import base64
import re
from pathlib import Path

import numpy as np
import pytest

import ensemblekit
from ensemblekit import Figure, component
from helpers import picture_arrays, tables

NAMES = ["<script>alert(1)</script>", "$\\frac{$", "猫"]


def drawings(page):
    return [base64.b64decode(data).decode() for data in re.findall(r'svg\+xml;base64,([^"]+)', page)]


@pytest.mark.filterwarnings("error")
def test_the_page_is_whole_and_keeps_names_as_text(cli):
    np.savez("hard.npz", **picture_arrays(shape=(2, 2)), class_names=NAMES)
    ensemblekit.run(tables("fdl", "one_conv"), data="hard.npz", out="run")
    page = Path("run/report.html").read_text(encoding="utf-8")
    for part in (
        "Learning curves",
        "Confusion",
        "Reliability",
        "Disagreement",
        "three losses",
        "per channel",
        "confident mistakes",
    ):
        assert part in page
    assert "could not be drawn" not in page
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert any("$\\frac{$" in drawing and "猫" in drawing for drawing in drawings(page))

    Path("hard.npz").unlink()
    Path("run/report.html").unlink()
    assert cli("report", "run").exit_code == 0
    assert len(drawings(Path("run/report.html").read_text(encoding="utf-8"))) == 6


def test_a_plugins_faulty_figure_is_named_and_costs_nothing_else(catalog, tmp_path):
    @component
    class Faulty(Figure):
        name = "faulty"
        title = "Faulty"

        def applies(self, run):
            return True

        def draw(self, run, canvas):
            raise ValueError("out of ink")

    catalog.register(Faulty)
    inputs = np.random.default_rng(0).normal(size=(100, 2))
    ensemblekit.fit("mlp", inputs, inputs[:, 0], epochs=1, test=0.2, out=tmp_path, catalog=catalog)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("could not be drawn") == 1
    assert "ValueError: out of ink" in page
    assert "RMSE" in page
    assert len(drawings(page)) == 2
