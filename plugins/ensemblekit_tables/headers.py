"""The header of a file, which may lie below a title."""

from collections import Counter
from collections.abc import Collection, Sequence
from unicodedata import normalize

from ensemblekit import UsageError

ROWS_SEARCHED = 50


def clean_names(cells: Sequence[object]) -> list[str]:
    return ["" if cell is None else normalize("NFC", str(cell).strip()) for cell in cells]


def header_score(cells: Sequence[object], wanted: Collection[str]) -> tuple[int, bool]:
    """The header is the first row with the highest score: it names most of `wanted`, and is more than a title."""
    names = set(clean_names(cells)) - {""}
    return len(names.intersection(wanted)), len(names) > 1


def refuse_repeats(names: Sequence[str], source: str) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise UsageError(f"{source} has two columns called {name!r}.")
