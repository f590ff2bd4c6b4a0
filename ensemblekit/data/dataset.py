"""What a data source gives."""

import attrs

from ensemblekit.data.preprocessing import Preprocessing
from ensemblekit.data.rows import Rows
from ensemblekit.task import DataInfo, Task


@attrs.frozen(kw_only=True)
class Dataset:
    """`preprocessing` is not fitted yet. A part that is None will be cut from `train`."""

    task: Task
    preprocessing: Preprocessing
    train: Rows
    validation: Rows | None = None
    test: Rows | None = None
    notes: tuple[str, ...] = ()

    @property
    def info(self) -> DataInfo:
        return DataInfo(task=self.task, input_shape=self.preprocessing.input_shape)
