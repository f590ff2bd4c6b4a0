"""scikit-learn estimators."""

from typing import Any, Self

import numpy as np

from ensemblekit.api.fitting import fit
from ensemblekit.contracts.extras import require
from ensemblekit.contracts.tasks.base import TaskKind
from ensemblekit.data.pictures import is_picture_list
from ensemblekit.data.several import several_inputs
from ensemblekit.data.torch_items import is_torch_data

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets, type_of_target  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data  # noqa: E402

_ARRAYS = {"allow_nd": True, "accept_sparse": "csr"}


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The arguments and their defaults are those of `ensemblekit.fit`; `options` holds any others."""

    def __init__(
        self,
        learner: Any = "mlp",
        *,
        members: int | None = None,
        method: Any = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        random_state: Any = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.learner = learner
        self.members = members
        self.method = method
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.random_state = random_state
        self.options = options

    def fit(self, X: Any, y: Any, **rows: Any) -> Self:
        """`rows` are further arguments of `ensemblekit.fit` that go with these rows, such as sample_weight."""
        if _is_plain_numbers(X):
            X, y = validate_data(self, X, y, multi_output=True, ensure_min_samples=2, **_ARRAYS)
        else:
            validate_data(self, X, y, skip_check_array=True)
        y, task = self._target(np.asarray(y))
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = (
                seed.integers(2**31)
                if isinstance(seed, np.random.Generator)
                else check_random_state(seed).randint(2**31)
            )
        # A grid made with NumPy hands over NumPy's numbers, which a recipe does not take.
        numbers = {"members": self.members, "epochs": self.epochs, "batch_size": self.batch_size, "seed": seed}
        options = {name: np.asarray(number).item() for name, number in numbers.items() if number is not None}
        if self.lr is not None:
            options["optimizer"] = {"lr": float(self.lr)}
        options = {"task": task, "method": self.method} | options | (self.options or {}) | rows
        self.ensemble_ = fit(self.learner, X, y, **options)
        return self

    def predict(self, X: Any) -> np.ndarray:
        rows = self._checked(X)
        return self.ensemble_.predict(rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def _target(self, y: np.ndarray) -> tuple[np.ndarray, TaskKind]:
        raise NotImplementedError

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        if self.ensemble_.preprocessing.reads == "table" or not _is_plain_numbers(X):
            return X
        return validate_data(self, X, reset=False, **_ARRAYS)


class EnsembleClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    @property
    def classes_(self) -> np.ndarray:
        task = self.ensemble_.coding.task
        return np.array(task.classes) if task.exclusive else np.arange(task.scores)

    def predict_proba(self, X: Any) -> np.ndarray:
        rows = self._checked(X)
        return self.ensemble_.predict_proba(rows)

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        rows = self._checked(X)
        return self.ensemble_.predict_set(rows, coverage)

    def _target(self, y: np.ndarray) -> tuple[np.ndarray, TaskKind]:
        check_classification_targets(y)
        if type_of_target(y) == "multilabel-indicator":
            return y, "multilabel"
        return column_or_1d(y, warn=True), "classification"


class EnsembleRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        rows = self._checked(X)
        return self.ensemble_.predict_interval(rows, coverage)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _target(self, y: np.ndarray) -> tuple[np.ndarray, TaskKind]:
        return y.astype(float), "regression"


def _is_plain_numbers(X: Any) -> bool:
    """Otherwise it is a table with text or gaps, pictures or several inputs, which `fit` reads by itself."""
    if hasattr(X, "columns"):
        columns = [np.asarray(X[name]) for name in X.columns]
        return all(own.dtype.kind in "buif" and np.isfinite(own).all() for own in columns)
    return not (is_picture_list(X) or is_torch_data(X) or several_inputs(X))
