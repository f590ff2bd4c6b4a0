"""Contract checks for components, for use in a plugin's tests. A broken contract raises AssertionError."""

import inspect
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ensemblekit.contracts.aggregator import Aggregator
from ensemblekit.contracts.component import Component, evolve
from ensemblekit.contracts.controller import Controller
from ensemblekit.contracts.data_source import DataSource
from ensemblekit.contracts.dataset import Dataset
from ensemblekit.contracts.errors import UsageError
from ensemblekit.contracts.exporter import Exporter
from ensemblekit.contracts.figure import Figure
from ensemblekit.contracts.kinds import KINDS
from ensemblekit.contracts.learner import Learner
from ensemblekit.contracts.metric import Metric
from ensemblekit.contracts.objectives import Objective
from ensemblekit.contracts.observer import Observer
from ensemblekit.contracts.plan import Method
from ensemblekit.contracts.tasks.base import TaskKind
from ensemblekit.contracts.train import Train
from ensemblekit.data.arrays import dataset_from_arrays
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.discovery import discover
from ensemblekit.recipe.loading import load_recipe
from ensemblekit.recipe.options import to_table
from ensemblekit.recipe.parser import Parser
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.folder import RunFolder
from ensemblekit.runs.inference import view_of
from ensemblekit.runs.result import Result
from ensemblekit.runs.running import RunOptions, run_recipe

__all__ = ["check_component"]

_SMALL = {"epochs": 3, "batch_size": 130, "validation": 0.5, "checkpoint_seconds": 0}


def check_component(
    component: Component, overrides: Mapping[str, Any] | None = None, catalog: Catalog | None = None
) -> None:
    """Checks its help and options, and then puts it into a tiny recipe.

    That recipe must train, give the same result again when it is stopped and resumed after every epoch, and load from
    its folder with the same answers. It is tried on classes, on a decomposition, on regression, on several labels and
    on a predicted variance, until one is not refused.

    overrides: changes to that recipe, such as {"train.epochs": 8} or {"learner": "one_conv"}.
    """
    catalog = catalog or discover()
    _require(isinstance(component, KINDS), "it takes a component with its options, as in check_component(Mine())")
    kind = next(kind for kind in KINDS if isinstance(component, kind))
    if getattr(component, "name", "") not in catalog.of(kind):
        catalog.register(type(component))
    _require(
        vars(type(component)).get("__doc__") and inspect.getdoc(component), "it needs a docstring, which is its help"
    )
    reread = Parser(catalog).parse(kind, to_table(component), component.name)
    _require(reread == component, "its options do not survive being written to a recipe and read again")

    refusals = []
    for tables, dataset in _situations(component):
        recipe = partial(load_recipe, tables, catalog, overrides=overrides or {})
        recipe()
        with tempfile.TemporaryDirectory() as folder:
            try:
                _check_runs(component, recipe, dataset, Path(folder), catalog)
                return
            except UsageError as error:
                refusals.append(str(error))
    _require(
        False, "every recipe with it was refused. `overrides` can change them.\n" + "\n".join(dict.fromkeys(refusals))
    )


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)


def _situations(component: Component) -> Iterator[tuple[dict[str, Any], Dataset]]:
    def custom(*objectives: Any, **stage: Any) -> dict[str, Any]:
        return {"method": {"name": "custom", "stages": [{"phases": [{"objectives": ["task", *objectives]}], **stage}]}}

    tables: dict[str, Any] = {
        "seed": 1,  # Loading builds under seed 0, which would hide weights that are not saved.
        "data": "in_memory",
        "learner": {"name": "mlp", "hidden": [8], "dropout": 0.1},
        **custom(),
    }
    tables["train"] = _SMALL | (
        {component.kind: component} if component.kind in ("loss", "optimizer", "schedule") else {}
    )
    if isinstance(component, Objective):
        tables |= custom(component)
    elif isinstance(component, Controller):
        tables |= custom(controllers=[component])
    elif component.kind in ("method", "learner", "aggregator", "decomposition", "data"):
        tables[component.kind] = component
    if isinstance(component, Method) and "learner" in component.defaults:
        tables["learner"] = component.defaults["learner"]
    if isinstance(component, DataSource):
        yield tables | {"train": _SMALL | {"rows": 200}}, component.build(Train())
        return

    images, labels = np.random.default_rng(0).integers(100, size=(260, 8, 8, 1), dtype=np.uint8), np.arange(260) % 3
    images[np.arange(260), labels] += 100
    targets: dict[TaskKind, np.ndarray] = {
        "classification": labels,
        "regression": labels + 0.5,
        "multilabel": np.stack([labels > 0, labels < 2], 1),
        "variance": labels + 0.5,
    }
    for kind, own in targets.items():
        dataset = dataset_from_arrays({"x_train": images, "y_train": own}, kind)
        if isinstance(component, Metric) and component.kind_for(dataset.task) is None:
            continue
        yield tables, dataset
        if dataset.task.exclusive:
            yield {"decomposition": "one_vs_all"} | tables, dataset


class _Stopping(Observer):
    """Ends the run at the first sign of progress after an epoch, by when that epoch has been checkpointed."""

    def __init__(self) -> None:
        self._ended = False

    def epoch_ended(self, record: Mapping[str, Any]) -> None:
        self._ended = True

    def progressed(self, done: float, epoch: int, epochs: int, losses: Mapping[str, float]) -> None:
        if self._ended:
            raise KeyboardInterrupt


def _check_runs(
    component: Component, recipe: Callable[[], Recipe], dataset: Dataset, folder: Path, catalog: Catalog
) -> None:
    """Each run gets components of its own from `recipe`, as a new process would."""

    def run(name: str | None, observer: Observer, seed_change: int = 0) -> Result:
        own = recipe()
        out = None if name is None else folder / name
        options = RunOptions(out=out, resume=out is not None, device="cpu", report=False, needs_folder=False)
        return run_recipe(evolve(own, seed=own.seed + seed_change), component.name, options, observer, catalog, dataset)

    whole = run("whole", Observer())
    raw = next(dataset.train.subset(torch.arange(5)).raw())
    wanted = whole.ensemble.predict_members(raw), _answers(whole.ensemble, raw)
    resumed = "a run of the same seed that was stopped and resumed"
    others = {"the saved model": partial(RunFolder(folder / "whole").read_ensemble, catalog)}
    others[resumed] = partial(_run_in_pieces, run)
    for name, make in reversed(others.items()):
        try:
            other = make()
        except UsageError as error:
            hint = " Is a layer kept in a plain list, and so neither trained nor saved?" * isinstance(
                component, Learner
            )
            raise AssertionError(f"{name} is refused: {error}{hint}") from None
        found = other.predict_members(raw), _answers(other, raw)
        hint = ". Does it keep state outside the checkpoint, as in a closure?" if name == resumed else ""
        _require(all(map(np.array_equal, found, wanted)), f"{name} gives other answers{hint}")
    _require(wanted[1][0].size == len(dataset.task.column_names), "the answers have the wrong shape")

    if isinstance(component, Learner):
        alone = whole.ensemble.predict_members(next(dataset.train.subset(torch.tensor([3])).raw()))
        same = np.allclose(alone[:, 0], wanted[0][:, 3], atol=1e-3 * np.abs(wanted[0]).max())
        _require(same, "a row's outputs depend on the other rows of its batch. Does a reshape mix rows and members?")
    elif isinstance(component, Aggregator):
        outputs = next(whole.ensemble.stream(raw)).clone().requires_grad_()
        _check_gradient(component, whole.ensemble, outputs)
    elif isinstance(component, Metric):
        _require(whole.metrics["test"][component.name] is not None, "it gives no finite figure")
    elif isinstance(component, Exporter):
        component.write(whole.ensemble, path := folder / f"model.{component.name}", None)
        _require(path.exists(), "it wrote no file")
        _require(np.array_equal(_answers(whole.ensemble, raw), wanted[1]), "it changed the ensemble")
    elif isinstance(component, Figure):
        from ensemblekit.runs.report.page import applies, draw

        if not applies(component, view := view_of(RunFolder(folder / "whole"), whole)):
            raise UsageError("the figure does not apply")
        draw(component, view)


def _run_in_pieces(run: Callable[..., Result]) -> Ensemble:
    """After the first stop a run of another seed begins, which spoils whatever a class or a module has kept."""
    for stops in itertools.count():
        with suppress(KeyboardInterrupt):
            return run("stopped", _Stopping()).ensemble
        if stops == 0:
            with suppress(KeyboardInterrupt):
                run(None, _Stopping(), seed_change=1)
    raise AssertionError


def _answers(ensemble: Ensemble, raw: Any) -> np.ndarray:
    return ensemble.predict_proba(raw) if ensemble.coding.task.probabilistic else ensemble.predict(raw)


def _check_gradient(aggregator: Aggregator, ensemble: Ensemble, outputs: Tensor) -> None:
    scores = ensemble.aggregator(outputs)
    if scores.requires_grad:
        scores.sum().backward()
    if aggregator.learned or aggregator.fitted:
        _require(outputs.grad is None, "a learned or fitted aggregator must send no gradient to the members")
    else:
        _require(not list(ensemble.aggregator.parameters()), "an aggregator with parameters must be learned or fitted")
