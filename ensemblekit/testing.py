"""Contract checks for components, for use in a plugin's tests. A broken contract raises AssertionError."""

import inspect
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ensemblekit.components import kinds
from ensemblekit.components.base import Component
from ensemblekit.components.catalog import Catalog
from ensemblekit.components.discovery import discover
from ensemblekit.data.arrays import dataset_from_arrays
from ensemblekit.data.dataset import Dataset
from ensemblekit.engine.observer import Observer
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import UsageError
from ensemblekit.recipe.loading import load_recipe
from ensemblekit.recipe.options import to_table
from ensemblekit.recipe.parser import Parser
from ensemblekit.recipe.schema import Recipe, Train
from ensemblekit.runs.folder import RunFolder
from ensemblekit.runs.running import Place, run_recipe
from ensemblekit.runs.using import view_of

__all__ = ["check_component"]

_SMALL = {"epochs": 2, "batch_size": 64, "validation": 0.5, "checkpoint_seconds": 0}


def check_component(
    component: Component, overrides: Mapping[str, Any] | None = None, catalog: Catalog | None = None
) -> None:
    """Checks its help and options, and then puts it into a tiny recipe.

    That recipe must train, give the same result again after being stopped and resumed, and load from its folder with
    the same answers. It is tried on classes, on a decomposition and on regression, until one is not refused.

    overrides: changes to that recipe, such as {"train.epochs": 8} or {"learner": "one_conv"}.
    """
    catalog = catalog or discover()
    kind = next(kind for kind in kinds.KINDS if isinstance(component, kind))
    if component.name not in catalog.of(kind):
        catalog.register(type(component))
    _require(
        vars(type(component)).get("__doc__") and inspect.getdoc(component), "it needs a docstring, which is its help"
    )
    reread = Parser(catalog).parse(kind, to_table(component), component.name)
    _require(reread == component, "its options do not survive being written to a recipe and read again")

    refusals = []
    for tables, dataset in _situations(component):
        recipe = load_recipe(tables, catalog, overrides=overrides or {})
        with tempfile.TemporaryDirectory() as folder:
            try:
                _check_runs(component, recipe, dataset, Path(folder), catalog)
                return
            except UsageError as error:
                refusals.append(str(error))
    _require(False, "every recipe with it was refused:\n" + "\n".join(dict.fromkeys(refusals)))


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)


def _situations(component: Component) -> Iterator[tuple[dict[str, Any], Dataset]]:
    def custom(*objectives: Any, **stage: Any) -> dict[str, Any]:
        return {"method": {"name": "custom", "stages": [{"phases": [{"objectives": ["task", *objectives]}], **stage}]}}

    tables: dict[str, Any] = {
        "data": "in_memory",
        "learner": {"name": "mlp", "hidden": [8], "dropout": 0.1},
        **custom(),
    }
    tables["train"] = _SMALL | (
        {component.kind: component} if component.kind in ("loss", "optimizer", "schedule") else {}
    )
    if isinstance(component, kinds.Objective):
        tables |= custom(component)
    elif isinstance(component, kinds.Controller):
        tables |= custom(controllers=[component])
    elif component.kind in ("method", "learner", "aggregator", "decomposition", "data"):
        tables[component.kind] = component
    if isinstance(component, kinds.DataSource):
        yield tables | {"train": _SMALL | {"rows": 200}}, component.build(Train())
        return

    images, labels = np.random.default_rng(0).integers(100, size=(260, 8, 8, 1), dtype=np.uint8), np.arange(260) % 3
    images[np.arange(260), labels] += 100
    classes = dataset_from_arrays({"x_train": images, "y_train": labels})
    if not (isinstance(component, kinds.Metric) and component.task == "regression"):
        yield tables, classes
        yield {"decomposition": "one_vs_all"} | tables, classes
    yield tables, dataset_from_arrays({"x_train": images, "y_train": labels + 0.5})


class _Stopping(Observer):
    """Ends the run just before its second epoch would be checkpointed."""

    def __init__(self) -> None:
        self._epochs = 0

    def epoch_ended(self, record: Mapping[str, Any]) -> None:
        self._epochs += 1
        if self._epochs == 2:
            raise KeyboardInterrupt


def _check_runs(component: Component, recipe: Recipe, dataset: Dataset, folder: Path, catalog: Catalog) -> None:
    def run(name: str, observer: Observer) -> Any:
        place = Place(out=folder / name, resume=True, device="cpu", report=False)
        return run_recipe(recipe, component.name, place, observer, catalog, dataset)

    whole = run("whole", Observer())
    with suppress(KeyboardInterrupt):
        run("stopped", _Stopping())
    raw = next(dataset.train.subset(torch.arange(5)).raw())
    wanted = whole.ensemble.predict_members(raw), _answers(whole.ensemble, raw)
    others = {
        "a run of the same seed that was stopped and resumed": run("stopped", Observer()).ensemble,
        "the saved model": RunFolder(folder / "whole").read_ensemble(catalog),
    }
    for name, other in others.items():
        found = other.predict_members(raw), _answers(other, raw)
        _require(all(map(np.array_equal, found, wanted)), f"{name} gives other answers")
    _require(
        wanted[1].shape[1:] == (len(dataset.task.classes),)[: bool(dataset.task.classes)],
        "the answers have the wrong shape",
    )

    if isinstance(component, kinds.Aggregator):
        _check_gradient(component, whole.ensemble, torch.from_numpy(wanted[0]).requires_grad_())
    elif isinstance(component, kinds.Metric):
        _require(whole.metrics["test"][component.name] is not None, "it gives no finite figure")
    elif isinstance(component, kinds.Figure):
        from ensemblekit.reporting.page import draw

        if not component.applies(view := view_of(RunFolder(folder / "whole"), whole)):
            raise UsageError("the figure does not apply")
        draw(component, view)


def _answers(ensemble: Ensemble, raw: Any) -> np.ndarray:
    return ensemble.predict_proba(raw) if ensemble.classes else ensemble.predict(raw)


def _check_gradient(aggregator: kinds.Aggregator, ensemble: Ensemble, outputs: torch.Tensor) -> None:
    scores = ensemble.aggregator(outputs)
    if scores.requires_grad:
        scores.sum().backward()
    if aggregator.learned or aggregator.fitted:
        _require(outputs.grad is None, "a learned or fitted aggregator must send no gradient to the members")
    else:
        _require(not list(ensemble.aggregator.parameters()), "an aggregator with parameters must be learned or fitted")
