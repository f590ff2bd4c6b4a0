"""An ensemble as one safetensors file, whose metadata says how to build it again."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ensemblekit import limits
from ensemblekit.components.base import evolve
from ensemblekit.components.catalog import Catalog
from ensemblekit.components.kinds import Aggregator, Learner
from ensemblekit.data.as_given import AsGiven
from ensemblekit.data.columns import Columns
from ensemblekit.data.images import Images
from ensemblekit.data.preprocessing import Preprocessing, Standardised
from ensemblekit.ensemble.joining import Joined, NestedLearner
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.files import read_tensors, write_tensors
from ensemblekit.learners.own_modules import OwnModule
from ensemblekit.recipe.options import to_table
from ensemblekit.recipe.parser import Parser
from ensemblekit.task import Coding, Task

_PREPROCESSING: dict[str, type[Preprocessing]] = {cls.kind: cls for cls in (Standardised, Images, Columns, AsGiven)}


def save_ensemble(ensemble: Ensemble, path: Path) -> None:
    write_tensors(path, ensemble.state_dict(), _describe(ensemble))


def load_ensemble(path: Path, catalog: Catalog, own: Sequence[Learner] = ()) -> Ensemble:
    """`own` take turns over the members, as learners do, and serve those that are a caller's modules."""
    tensors, description = read_tensors(path)
    try:
        ensemble = _build(description, catalog, own, str(path))
        ensemble.load_state_dict(tensors)
    except UsageError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{path} does not hold the model that it describes: {error}") from None
    return ensemble


def _describe(ensemble: Ensemble) -> dict[str, Any]:
    return {
        "learners": [
            to_table(learner) | ({"ensemble": _describe(learner.source)} if isinstance(learner, NestedLearner) else {})
            for learner in ensemble.learners
        ],
        "aggregator": to_table(ensemble.aggregation),
        "preprocessing": ensemble.preprocessing.description(),
        "task": to_table(ensemble.coding.task),
        "matrix": ensemble.coding.matrix,
        "boundary": ensemble.coding.boundary,
    }


def _build(description: Mapping[str, Any], catalog: Catalog, own: Sequence[Learner], source: str) -> Ensemble:
    tables, matrix = description["learners"], description["matrix"]
    if len(tables) > limits.MEMBERS:
        raise UsageError(f"{source} has {len(tables):,} members; the limit is {limits.MEMBERS:,}.")
    learners = [
        _learner(table, catalog, own[n % len(own) :][:1] if own else (), source) for n, table in enumerate(tables)
    ]
    coding = Coding(
        task=Task(**{key: tuple(values) for key, values in description["task"].items()}),
        members=len(learners),
        matrix=None if matrix is None else tuple(map(tuple, matrix)),
        boundary=description["boundary"],
    )
    aggregator = Parser(catalog).parse(Aggregator, description["aggregator"], f"the aggregator of {source}")
    return Ensemble(_preprocessing(description["preprocessing"]), learners, aggregator, coding, seed=0)


def _learner(table: Mapping[str, Any], catalog: Catalog, own: Sequence[Learner], source: str) -> Learner:
    options = {key: value for key, value in table.items() if key not in ("name", "ensemble")}
    if table["name"] == NestedLearner.name:
        return NestedLearner(source=_build(table["ensemble"], catalog, own, source), **options)
    if table["name"] != OwnModule.name:
        return Parser(catalog).parse(Learner, table, f"a learner of {source}")
    if not own:
        raise UsageError(f"{source} holds a program's own modules. Load it with ensemblekit.load(folder, learner=...).")
    return evolve(own[0], **options)


def _preprocessing(description: Mapping[str, Any]) -> Preprocessing:
    if description["kind"] == Joined.kind:
        return Joined([_preprocessing(part) for part in description["settings"]["parts"]])
    return _PREPROCESSING[description["kind"]](**description["settings"])
