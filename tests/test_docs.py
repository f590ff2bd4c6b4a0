"""The manual's examples run, in order within a page, and its generated pages and links are up to date."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import timm
from PIL import Image

from ensemblekit.builtin.sources import FashionMnistMini
from ensemblekit.data.arrays import dataset_from_arrays
from helpers import picture_arrays, pictures

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def text_of(path):
    return path.read_text(encoding="utf-8")


@pytest.fixture
def readers_files(cli, monkeypatch):
    """What the pages suppose the reader to have. The shipped sample shrinks, and no weights are downloaded."""
    arrays = picture_arrays()
    np.savez("pictures.npz", **arrays)
    monkeypatch.setattr(FashionMnistMini, "build", lambda *_: dataset_from_arrays(arrays))
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create(name, **options))
    for number, (image, label) in enumerate(zip(*pictures(6, classes=2), strict=True)):
        (folder := Path("photos", ["roses", "tulips"][label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.jpg")
    rows = "".join(f"{n * 1.5},{'abc'[n % 3]},{'yes' if n > 40 else 'no'}\n" for n in range(80))
    Path("sales.csv").write_text(f"spent,region,churn\n{rows}")


@pytest.mark.parametrize("page", [name for name, path in PAGES.items() if BLOCK.search(text_of(path))])
@pytest.mark.usefixtures("readers_files")
def test_a_pages_examples_run(page, cli):
    names = {"__name__": "__main__"}
    for language, code in BLOCK.findall(text_of(PAGES[page])):
        if language == "python":
            exec(compile(code, page, "exec"), names)
            continue
        if language == "toml":
            Path("example.toml").write_text(code, encoding="utf-8")
            code = "ensemblekit run example.toml"
        for line in code.splitlines():
            if line.startswith("ensemblekit "):
                result = cli(*shlex.split(line, comments=True)[1:])
                assert result.exit_code == 0, f"{line}\n{result.output}"


def test_the_generated_pages_match_the_code():
    for page, write in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert text_of(PAGES[page]) == write(), "run python docs/generate.py"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text_of(PAGES[page])):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if heading:
            headings = re.findall(r"^#+ (.*)", text_of(path), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", found).lower().replace(" ", "-") for found in headings]
