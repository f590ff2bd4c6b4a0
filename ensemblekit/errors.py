"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


class EnsemblekitError(Exception):
    """An error whose message is the whole story; the command line shows no traceback for it."""

    exit_status = 1


class UsageError(EnsemblekitError, ValueError):
    """A mistake in the recipe, the data or the arguments."""

    exit_status = 2


class RunError(EnsemblekitError, RuntimeError):
    """A run that started and could not finish."""


def suggest(found: str, allowed: Iterable[str]) -> str:
    """The end of a message about a name that is not among the allowed ones."""
    names = sorted(allowed)
    folded = {name.casefold(): name for name in names}
    nearest = difflib.get_close_matches(found.casefold(), folded, n=1, cutoff=0.5)
    guess = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
    return f"{guess}Allowed: {', '.join(names) or 'none'}."
