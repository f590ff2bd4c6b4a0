"""What `ensemblekit compare` does."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
import torch

from ensemblekit.comparing.plot import save_plot
from ensemblekit.comparing.results import Comparison, Entry, run_figures
from ensemblekit.components.base import evolve
from ensemblekit.components.catalog import Catalog
from ensemblekit.components.discovery import discover
from ensemblekit.data.dataset import Dataset
from ensemblekit.engine.observer import Observer
from ensemblekit.errors import UsageError
from ensemblekit.files import replacing
from ensemblekit.recipe.loading import Overrides, PathName, RecipeLike, as_list, load_recipe
from ensemblekit.recipe.options import show_value, to_table
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.checkpoints import fingerprint
from ensemblekit.runs.folder import RunFolder
from ensemblekit.runs.job import prepare_job
from ensemblekit.runs.running import Place, run_recipe
from ensemblekit.text import write_csv


@attrs.frozen(kw_only=True)
class _Variant:
    label: str
    recipe: Recipe
    dataset: Dataset
    baseline: int


def compare(
    recipes: Sequence[RecipeLike] | Mapping[str, RecipeLike],
    *,
    seeds: int = 5,
    folds: int | None = None,
    sweep: tuple[str, Sequence[Any]] | None = None,
    on: Literal["test", "validation"] = "test",
    data: PathName | None = None,
    overrides: Overrides = (),
    out: PathName = "runs/compare",
    device: str | torch.device = "auto",
    observer: Observer | None = None,
    catalog: Catalog | None = None,
) -> Comparison:
    """Run each recipe with each seed, on the same rows, and write compare.csv and compare.png into `out`.

    recipes: a list, or a dict by label. The first is the baseline.
    sweep: a key and its values. Several recipes are compared at each value; one recipe, with its first value.
    Runs that `out` already holds are not made again.
    """
    catalog, observer, out = catalog or discover(), observer or Observer(), Path(out).expanduser()
    if seeds < 1 or not recipes or (sweep and not sweep[1]):
        raise UsageError("a comparison needs at least one recipe, one seed and, in a sweep, one value.")
    variants = _variants(_labelled(recipes), sweep, folds, data, overrides, catalog)
    homes = _check(variants, on, catalog)

    runs: list[list[list[dict[str, float]]]] = [[[] for _ in range(folds or 1)] for _ in variants]
    first_seed, total, done = variants[0].recipe.seed, len(variants) * (folds or 1) * seeds, 0
    for seed in range(first_seed, first_seed + seeds):
        for fold in range(folds or 1):
            for variant, home, own_runs in zip(variants, homes, runs, strict=True):
                train = evolve(variant.recipe.train, fold=fold) if folds else variant.recipe.train
                recipe = evolve(variant.recipe, seed=seed, train=train)
                name = f"seed{seed}" + f"-fold{fold}" * bool(folds)
                folder = RunFolder(out / home / name)
                done += 1
                observer.run_started(f"{done}/{total} {variant.label}, {name}" + " (done before)" * folder.finished)
                if not folder.finished:
                    place = Place(out=folder.path, resume=True, device=device, report=False)
                    run_recipe(recipe, variant.label, place, observer, catalog, variant.dataset)
                own_runs[fold].append(run_figures(folder.read_metrics(), on))

    entries: list[Entry] = []
    for variant, own_runs in zip(variants, runs, strict=True):
        baseline = entries[variant.baseline] if variant.baseline < len(entries) else None
        entries.append(Entry(label=variant.label, runs=own_runs, baseline=baseline))
    comparison = Comparison(entries=entries, on=on, folder=out)
    with replacing(out / "compare.csv") as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, comparison.csv_rows())
    with replacing(out / "compare.png") as partial:
        save_plot(comparison, partial)
    return comparison


def _labelled(recipes: Sequence[RecipeLike] | Mapping[str, RecipeLike]) -> Mapping[str, RecipeLike]:
    if isinstance(recipes, Mapping):
        return recipes
    listed = [recipes] if isinstance(recipes, str) else recipes
    names = ["recipe" if isinstance(recipe, Mapping) else Path(recipe).stem for recipe in listed]
    labels = [name if names.count(name) == 1 else f"{name} {number}" for number, name in enumerate(names, 1)]
    return dict(zip(labels, listed, strict=True))


def _variants(
    recipes: Mapping[str, RecipeLike],
    sweep: tuple[str, Sequence[Any]] | None,
    folds: int | None,
    data: PathName | None,
    overrides: Overrides,
    catalog: Catalog,
) -> list[_Variant]:
    given = as_list(overrides)
    given += [("train.folds", folds)] * (folds is not None)
    datasets: dict[str, Dataset] = {}
    variants: list[_Variant] = []
    for change in [[(sweep[0], value)] for value in sweep[1]] if sweep else [[]]:
        baseline = len(variants) if len(recipes) > 1 else 0
        for label, source in recipes.items():
            recipe = load_recipe(source, catalog, data=data, overrides=[*given, *change])
            if (key := repr((recipe.data, recipe.train.image_size))) not in datasets:
                datasets[key] = recipe.data.build(recipe.train)
            swept = "".join(f" {key}={v if isinstance(v, str) else show_value(v)}" for key, v in change)
            variants.append(_Variant(label=label + swept, recipe=recipe, dataset=datasets[key], baseline=baseline))
    return variants


def _check(variants: Sequence[_Variant], on: str, catalog: Catalog) -> list[str]:
    """Refuses before any training. Gives each variant's folder, named with a digest of its recipe and data."""
    homes, judged = [], []
    for variant in variants:
        splits = prepare_job(variant.recipe, variant.dataset, catalog, Observer(), f"the recipe {variant.label}").splits
        rows = splits.test if on == "test" else splits.validation
        if not len(rows):
            raise UsageError(f"{variant.label} has no {on} rows.")
        judged.append((rows.index.tolist(), rows.targets.tolist()))
        if judged[-1] != judged[0]:
            raise UsageError(
                f"{variant.label} and {variants[0].label} have different {on} rows, so their figures cannot be paired. "
                "Give them the same data, and the same split in [train]."
            )
        described = json.dumps([to_table(evolve(variant.recipe, seed=0)), fingerprint(splits)])
        label = re.sub(r"[^\w=.-]+", "_", variant.label)[:80]
        homes.append(f"{label}-{hashlib.sha256(described.encode()).hexdigest()[:8]}")
    return homes
