"""An ensemble as one safetensors file, whose metadata says how to build it again."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from ensemblekit.contracts import limits
from ensemblekit.contracts.aggregator import Aggregator
from ensemblekit.contracts.coding import Coding
from ensemblekit.contracts.component import Component, evolve
from ensemblekit.contracts.data_source import DataSource
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.learner import Learner
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.contracts.tasks.labels import describe_task, task_from
from ensemblekit.data.as_given import AsGiven
from ensemblekit.data.images import Images
from ensemblekit.data.several import Several
from ensemblekit.data.standardised import Standardised
from ensemblekit.model.builder import build_ensemble, gradient_free_models, load_weights
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.model.files import prefixed, read_tensors, under, write_tensors
from ensemblekit.model.migration import migrate_description, migrate_weights
from ensemblekit.model.nested import NestedLearner
from ensemblekit.model.own_modules.first_weights import mark_trained
from ensemblekit.model.own_modules.learner import OwnModule
from ensemblekit.model.per_model import own_preprocessing
from ensemblekit.model.probing import agree, probe_outputs
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.options import change_components, to_table
from ensemblekit.recipe.parser import Parser

_PREPROCESSING: dict[str, type[Preprocessing]] = {cls.kind: cls for cls in (Standardised, Images, AsGiven)}
_PROBE = "probe"


def save_ensemble(ensemble: Ensemble, path: Path) -> None:
    """The ensemble must be on the CPU."""
    write_tensors(path, ensemble.state_dict() | prefixed(_PROBE, probe_outputs(ensemble)), _describe(ensemble))


def load_ensemble(path: Path, catalog: Catalog, own: Sequence[Any] = ()) -> Ensemble:
    """`own` are the caller's modules or factories, in the order that `fit` or `combine` was given them."""
    tensors, description = read_tensors(path)
    old = description["format_version"] == 1
    weights = {name: tensor for name, tensor in tensors.items() if not name.startswith(f"{_PROBE}/")}
    try:
        ensemble = _build(migrate_description(description, tensors) if old else description, catalog, own, str(path))
        weights = migrate_weights(weights, ensemble.state_dict()) if old else weights
        load_weights(ensemble, weights, gradient_free_models(ensemble))
    except UsageError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        blame = " Is the learner the module that it was trained with?" if own else ""
        raise UsageError(f"{path} does not hold the model that it describes: {error}{blame}") from None
    if not old:
        _check_code(ensemble, under(_PROBE, tensors), path)
    mark_trained(ensemble.models)
    return ensemble


def _check_code(ensemble: Ensemble, stored: Mapping[str, Tensor], path: Path) -> None:
    learners = ", ".join(dict.fromkeys(learner.name for learner in ensemble.learners))
    blamed = {"members": f"the learner ({learners})", "aggregator": f"the aggregator {ensemble.aggregation.name}"}
    for part, found in probe_outputs(ensemble).items():
        if part in stored and not agree(found, stored[part]):
            raise UsageError(
                f"with the weights in {path}, {blamed[part]} now gives other outputs than when they were saved. Its "
                "code has changed; load the run with the code that trained it."
            )


def _describe(ensemble: Ensemble) -> dict[str, Any]:
    coding = ensemble.coding
    return {
        "learners": [
            to_table(learner) | ({"ensemble": _describe(learner.source)} if isinstance(learner, NestedLearner) else {})
            for learner in ensemble.learners
        ],
        "aggregator": to_table(ensemble.aggregation),
        "preprocessing": ensemble.preprocessing.description(),
        "task": describe_task(coding.task),
        "matrix": coding.matrix,
        "boundary": coding.boundary,
        "families": coding.families,
    }


def _build(description: Mapping[str, Any], catalog: Catalog, own: Sequence[Any], source: str) -> Ensemble:
    tables, matrix, families = description["learners"], description["matrix"], description["families"]
    if len(tables) > limits.MEMBERS:
        raise UsageError(f"{source} has {len(tables):,} members; the limit is {limits.MEMBERS:,}.")
    task = task_from(description["task"])
    learners: list[Learner] = []
    for number, table in enumerate(tables):
        if table["name"] == NestedLearner.name:
            given = own[number % len(own)] if own else ()
            inner = given if isinstance(given, list | tuple) else [given]
            learners.append(NestedLearner(source=_build(table["ensemble"], catalog, inner, source), task=task))
        elif number and table == tables[number - 1]:
            learners.append(learners[-1])
        else:
            learners.append(_with_code(_read(Learner, table, catalog, source), own, source))
    coding = Coding(
        task=task,
        members=sum(learner.members_per_model for learner in learners),
        matrix=None if matrix is None else tuple(map(tuple, matrix)),
        boundary=description["boundary"],
        families=None if families is None else tuple(families),
    )
    aggregator = _read(Aggregator, description["aggregator"], catalog, source)
    preprocessing = own_preprocessing(learners) or _preprocessing(description["preprocessing"], catalog, source)
    return build_ensemble(preprocessing, learners, aggregator, coding, seed=0)


def _read[C: Component](kind: type[C], table: Mapping[str, Any], catalog: Catalog, source: str) -> C:
    if table["name"] not in catalog.of(kind) and not catalog.broken_plugins:
        raise UsageError(
            f"there is no {kind.kind} called {table['name']!r}, which {source} needs. Install the plugin that has it, "
            "or pass its file with --plugin."
        )
    return Parser(catalog).parse(kind, table, f"the {kind.kind} of {source}")


def _with_code(learner: Learner, own: Sequence[Any], source: str) -> Learner:
    def supply(part: Component) -> Component:
        if not isinstance(part, OwnModule):
            return part
        if not own:
            raise UsageError(
                f"{source} holds a program's own modules. Load it with ensemblekit.load(folder, learner=...)."
            )
        return evolve(part, source=own[part.place % len(own)])

    supplied: Learner = change_components(learner, supply)
    return supplied


def _preprocessing(description: Mapping[str, Any], catalog: Catalog, source: str) -> Preprocessing:
    kind, settings = description["kind"], description["settings"]
    if kind == Several.kind:
        return Several({name: _preprocessing(part, catalog, source) for name, part in settings["parts"].items()})
    offered = (data.preprocessing_of(kind) for _, _, data in catalog.of(DataSource).claims())
    if (cls := _PREPROCESSING.get(kind) or next(filter(None, offered), None)) is None:
        raise UsageError(f"{source} reads its inputs as {kind!r}, which no installed plugin does.")
    return cls(**settings)
