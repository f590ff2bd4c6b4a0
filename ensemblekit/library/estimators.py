"""scikit-learn estimators."""

from typing import Any, Self

import numpy as np

from ensemblekit.data.labels import TaskKind
from ensemblekit.extras import require
from ensemblekit.library.fitting import fit

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The arguments are those of `ensemblekit.fit`; `options` holds any others."""

    _task: TaskKind

    def __init__(
        self,
        learner: Any = "mlp",
        *,
        members: int | None = 5,
        method: Any = "custom",
        epochs: int = 30,
        batch_size: int = 32,
        lr: float | None = None,
        random_state: int = 0,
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

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, allow_nd=True)
        # A grid made with NumPy hands over NumPy's numbers, which a recipe does not take.
        numbers = {
            "members": self.members,
            "epochs": self.epochs,
            "batch_size": self.batch_size,
            "seed": self.random_state,
        }
        options = {name: np.asarray(number).item() for name, number in numbers.items()}
        if self.lr is not None:
            options["optimizer"] = {"lr": float(self.lr)}
        self.ensemble_ = fit(self.learner, X, y, method=self.method, task=self._task, **options | (self.options or {}))
        return self

    def predict(self, X: Any) -> np.ndarray:
        rows = self._checked(X)
        return self.ensemble_.predict(rows)

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, allow_nd=True, reset=False)


class EnsembleClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    _task = "classification"

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.ensemble_.classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        rows = self._checked(X)
        return self.ensemble_.predict_proba(rows)


class EnsembleRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    _task = "regression"
