"""Checkpoints in the run folder, and stopping at one when asked."""

import json
import signal
import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
from torch import Tensor

from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.rows import digest, target_digest
from ensemblekit.engine.dry_run import changed_code, started_alike
from ensemblekit.engine.job import Job
from ensemblekit.engine.state import Checkpoints, State
from ensemblekit.engine.world import launched
from ensemblekit.model.files import read_description, read_tensors, write_tensors
from ensemblekit.model.migration import migrate_checkpoint
from ensemblekit.runs.differences import refuse_differences
from ensemblekit.runs.folder import RunFolder, reading

# An epoch's end is worth a checkpoint while writing them takes under this share of the time.
_SHARE_OF_TIME = 0.02


class Interrupted(KeyboardInterrupt):
    """The run was stopped by a signal, and can be resumed from `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"stopped and saved; continue with out={str(folder)!r}, resume=True")
        self.folder = folder


class FolderCheckpoints(Checkpoints):
    """One file, replaced whole each time."""

    def __init__(self, folder: RunFolder, job: Job) -> None:
        self._folder, self._job, self._seconds = folder, job, job.speed.checkpoint_seconds
        self._data = fingerprint(job)
        self._saved_at, self._cost = time.monotonic(), 0.0

    def check_same_run(self) -> None:
        """Raises if the folder's checkpoint was made on other rows, or by code that gave other outputs."""
        if not self._folder.checkpoint.exists():
            return
        with reading(self._folder.checkpoint):
            before = read_description(self._folder.checkpoint)["data"]
        refuse_differences(self._folder, "other data", before, {key: self._data.get(key) for key in before})
        changed = changed_code(self._folder.code() or {}, self._job.code)
        if changed and started_alike(changed):
            raise UsageError(
                f"{self._folder.path} was started with other code: on the same made-up rows, {changed[0]} now differ. "
                "Restore the module or plugin as it was, or choose another folder."
            )

    def load(self) -> tuple[State, dict[str, Tensor]] | None:
        if not self._folder.checkpoint.exists():
            self._folder.write_history([])
            return None
        tensors, description = read_tensors(self._folder.checkpoint)
        with reading(self._folder.checkpoint):
            facts = description["state"]
            if description["format_version"] == 1:
                facts, tensors = migrate_checkpoint(facts, tensors, self._job.ensemble.state_dict())
            state = State(**facts)
        self._folder.write_history(state.history)
        return state, tensors

    def log(self, record: Mapping[str, Any]) -> None:
        self._folder.add_to_history(record)

    def due(self, *, epoch_ended: bool) -> bool:
        waited = time.monotonic() - self._saved_at
        return waited >= self._seconds or (epoch_ended and waited * _SHARE_OF_TIME >= self._cost)

    def save(self, state: State, tensors: Mapping[str, Tensor]) -> None:
        started = time.monotonic()
        write_tensors(
            self._folder.checkpoint,
            tensors,
            {"state": attrs.asdict(state, recurse=False), "data": self._data, "code": self._job.code},
        )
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


def fingerprint(job: Job) -> dict[str, str]:
    """Of the rows, and of the names and scales by which they were read."""
    splits, figures = job.splits, {}
    for name, rows in (("training", splits.train), ("validation", splits.validation), ("test", splits.test)):
        figures[f"the number of {name} rows"] = str(len(rows))
        figures[f"the digest of the {name} targets"] = target_digest(rows.targets)
        figures[f"the digest of the {name} inputs"] = rows.digest
        figures[f"the digest of the {name} rows' content"] = "" if (keys := rows.keys) is None else digest(keys)
        figures[f"the digest of the {name} weights"] = "" if rows.weights is None else digest(rows.weights)
    if splits.train.own_steps:  # Which rows a loader gives in one pass, and in which order, may be left to chance.
        figures["the digest of the training targets"] = splits.train.digest
    else:
        figures["the digest of the training groups"] = (
            "" if splits.train.groups is None else digest(splits.train.groups)
        )
    described = {
        "the target's classes or values": [job.plan.coding.task.classes, job.plan.coding.task.column_names],
        "the inputs' names, scales and shapes": job.ensemble.preprocessing.description(),
    }
    for name, description in described.items():
        figures[f"the digest of {name}"] = f"{zlib.crc32(json.dumps(description).encode()):08x}"
    return figures
