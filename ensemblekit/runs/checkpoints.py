"""Checkpoints in the run folder, and stopping at one when asked."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
from torch import Tensor

from ensemblekit.data.rows import digest
from ensemblekit.data.splitting import Splits
from ensemblekit.engine.state import Checkpoints, State
from ensemblekit.engine.world import launched
from ensemblekit.files import read_description, read_tensors, write_tensors
from ensemblekit.runs.differences import refuse_differences
from ensemblekit.runs.folder import RunFolder

# An epoch's end is worth a checkpoint while writing them takes under this share of the time.
_SHARE_OF_TIME = 0.02


class Interrupted(KeyboardInterrupt):
    """The run was stopped by a signal, and can be resumed from `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"stopped and saved; continue with out={str(folder)!r}, resume=True")
        self.folder = folder


class FolderCheckpoints(Checkpoints):
    """One file, replaced whole each time."""

    def __init__(self, folder: RunFolder, seconds: float, splits: Splits) -> None:
        self._folder, self._seconds = folder, seconds
        self._data = fingerprint(splits)
        self._saved_at, self._cost = time.monotonic(), 0.0

    def check_data(self) -> None:
        """Raises if the folder's checkpoint was made on other rows."""
        if self._folder.checkpoint.exists():
            refuse_differences(
                self._folder, "other data", read_description(self._folder.checkpoint)["data"], self._data
            )

    def load(self) -> tuple[State, dict[str, Tensor]] | None:
        if not self._folder.checkpoint.exists():
            self._folder.write_history([])
            return None
        tensors, description = read_tensors(self._folder.checkpoint)
        state = State(**description["state"])
        self._folder.write_history(state.history)
        return state, tensors

    def log(self, record: Mapping[str, Any]) -> None:
        self._folder.add_to_history(record)

    def due(self, *, epoch_ended: bool) -> bool:
        waited = time.monotonic() - self._saved_at
        return waited >= self._seconds or (epoch_ended and waited * _SHARE_OF_TIME >= self._cost)

    def save(self, state: State, tensors: Mapping[str, Tensor]) -> None:
        started = time.monotonic()
        write_tensors(self._folder.checkpoint, tensors, {"state": attrs.asdict(state), "data": self._data})
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - started


@contextmanager
def stopping_on_signals(checkpoints: Checkpoints, folder: Path) -> Iterator[None]:
    """Ctrl-C and SIGTERM stop the run at the end of its step, with a checkpoint.

    A second Ctrl-C does not wait, except under torchrun, which passes the first one on a second time.
    """

    def stop(number: int, _: object) -> None:
        if checkpoints.stopping and number == signal.SIGINT and not launched():
            raise KeyboardInterrupt
        checkpoints.stopping = True

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(folder) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def fingerprint(splits: Splits) -> dict[str, str]:
    figures = {}
    for name, rows in (("training", splits.train), ("validation", splits.validation), ("test", splits.test)):
        figures[f"the number of {name} rows"] = str(len(rows))
        figures[f"the digest of the {name} targets"] = digest(rows.targets)
        figures[f"the digest of the {name} inputs"] = rows.digest
    return figures
