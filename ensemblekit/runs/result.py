"""What a run returns."""

from pathlib import Path
from typing import Any

import attrs

from ensemblekit.model.ensemble import Ensemble


@attrs.frozen(kw_only=True)
class Result:
    """A finished run. `metrics` and `history` are what its folder's files hold, and the ensemble is on the CPU."""

    ensemble: Ensemble = attrs.field(repr=False)
    history: list[dict[str, Any]] = attrs.field(repr=False)
    folder: Path | None = None

    @property
    def metrics(self) -> dict[str, Any]:
        return self.ensemble.metrics
