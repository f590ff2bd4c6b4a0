"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class EnsemblekitError(Exception):
    """An error whose message is the whole story; the command line shows no traceback for it."""

    exit_status = 1


class UsageError(EnsemblekitError, ValueError):
    """A mistake in the recipe, the data or the arguments."""

    exit_status = 2


class RowError(UsageError):
    """A mistake in one row. The message has `{row}` in the place of its number, which counts from 0."""

    def __init__(self, message: str, row: int) -> None:
        super().__init__(message, row)
        self.message, self.row = message, row

    def __str__(self) -> str:
        return self.message.replace("{row}", f"{self.row} (counting from 0)")


@contextmanager
def numbering_rows(numbers: Sequence[int]) -> Iterator[None]:
    """Inside, rows are a batch's. `numbers` are what the data calls them."""
    try:
        yield
    except RowError as error:
        raise RowError(error.message, numbers[error.row]) from None


class RunError(EnsemblekitError, RuntimeError):
    """A run that started and could not finish."""


def suggest(found: str, allowed: Iterable[str], lead: str = "Allowed") -> str:
    """The end of a message about a name that is not among the allowed ones."""
    names = sorted(allowed)
    folded = {name.casefold(): name for name in names}
    nearest = difflib.get_close_matches(found.casefold(), folded, n=1, cutoff=0.5)
    guess = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
    return f"{guess}{lead}: {', '.join(names) or 'none'}."
