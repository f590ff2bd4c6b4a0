"""An ensemble as one safetensors file, whose metadata says how to build it again."""

from pathlib import Path
from typing import Any

from ensemblekit.components.base import component
from ensemblekit.components.catalog import Catalog
from ensemblekit.components.kinds import Aggregator, Learner
from ensemblekit.data.images import Images
from ensemblekit.data.preprocessing import Preprocessing, Standardised
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.files import read_tensors, write_tensors
from ensemblekit.recipe.options import to_table
from ensemblekit.recipe.parser import Parser
from ensemblekit.task import Coding, Task

_PREPROCESSING: dict[str, type[Preprocessing]] = {cls.kind: cls for cls in (Standardised, Images)}


@component
class _Parts:
    learners: tuple[Learner, ...]
    aggregator: Aggregator


def save_ensemble(ensemble: Ensemble, path: Path) -> None:
    description = {
        "parts": to_table(_Parts(learners=ensemble.learners, aggregator=ensemble.aggregation)),
        "preprocessing": {"kind": ensemble.preprocessing.kind, "settings": ensemble.preprocessing.settings()},
        "task": to_table(ensemble.coding.task),
        "matrix": ensemble.coding.matrix,
        "boundary": ensemble.coding.boundary,
    }
    write_tensors(path, ensemble.state_dict(), description)


def load_ensemble(path: Path, catalog: Catalog) -> Ensemble:
    tensors, description = read_tensors(path)
    try:
        ensemble = _build(description, Parser(catalog).parse(_Parts, description["parts"], str(path)))
        ensemble.load_state_dict(tensors)
    except UsageError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{path} does not hold the model that it describes: {error}") from None
    return ensemble


def _build(description: dict[str, Any], parts: _Parts) -> Ensemble:
    preprocessing, matrix = description["preprocessing"], description["matrix"]
    coding = Coding(
        task=Task(**{key: tuple(values) for key, values in description["task"].items()}),
        members=len(parts.learners),
        matrix=None if matrix is None else tuple(map(tuple, matrix)),
        boundary=description["boundary"],
    )
    preprocess = _PREPROCESSING[preprocessing["kind"]](**preprocessing["settings"])
    return Ensemble(preprocess, parts.learners, parts.aggregator, coding, seed=0)
