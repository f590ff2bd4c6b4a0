"""What a data source gives."""

from collections.abc import Callable, Mapping

import attrs

from ensemblekit.contracts.component import evolve
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.contracts.rows import Rows
from ensemblekit.contracts.tasks.base import Task
from ensemblekit.contracts.tasks.labels import Labels


@attrs.frozen(kw_only=True)
class Dataset:
    """`preprocessing` is not fitted yet. A part that is None will be cut from `train`.

    rows_given: how many rows `train` had, if the source has left some of them out.
    """

    task: Task
    preprocessing: Preprocessing
    train: Rows
    validation: Rows | None = None
    test: Rows | None = None
    notes: tuple[str, ...] = ()
    rows_given: int | None = None

    @property
    def source_rows(self) -> int:
        """How many rows the numbers of `train` refer to."""
        return self.rows_given or int(self.train.index.max()) + 1

    def map_parts(self, change: Callable[[Rows], Rows]) -> "Dataset":
        parts = {"train": self.train, "validation": self.validation, "test": self.test}
        return evolve(self, **{name: change(rows) for name, rows in parts.items() if rows is not None})


def dataset_of(labels: Labels, preprocessing: Preprocessing, rows: Mapping[str, Rows]) -> Dataset:
    """`rows` has "train", and perhaps "val" and "test"."""
    return Dataset(
        task=labels.task,
        preprocessing=preprocessing,
        train=rows["train"],
        validation=rows.get("val"),
        test=rows.get("test"),
        notes=labels.notes,
    )
