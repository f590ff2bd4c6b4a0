"""From a finished run's job to the folder of its small model."""

import math
import time

from ensemblekit.contracts.aggregator import Aggregator
from ensemblekit.contracts.component import evolve
from ensemblekit.contracts.notes import Caution
from ensemblekit.contracts.rows import Rows
from ensemblekit.engine.held_out import HeldOut
from ensemblekit.engine.job import Job
from ensemblekit.engine.state import Checkpoints
from ensemblekit.engine.training import train
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.model.training_rows import TrainingRows
from ensemblekit.recipe.catalog import Catalog
from ensemblekit.recipe.options import to_table
from ensemblekit.recipe.planner import closing_stages
from ensemblekit.recipe.schema import Recipe
from ensemblekit.runs.evaluation.measuring import Figures
from ensemblekit.runs.evaluation.table import rows_of
from ensemblekit.runs.finishing import finish
from ensemblekit.runs.folder import RunFolder
from ensemblekit.runs.result import Result
from ensemblekit.runs.shrinking.candidates import Candidate, find_candidates
from ensemblekit.runs.shrinking.choice import choose
from ensemblekit.runs.shrinking.costs import measure_costs
from ensemblekit.runs.shrinking.trials import Trials


def write_small_run(folder: RunFolder, recipe: Recipe, job: Job, catalog: Catalog) -> Result:
    """Nothing is written until the model is made, so an interrupted command can simply be given again."""
    assert recipe.shrink is not None
    started, options, raw_rows = time.perf_counter(), recipe.shrink, job.splits.train
    job = job.resident()
    trials, aggregator = Trials(job), catalog.of(Aggregator)[job.plan.coding.task.default_aggregator]()
    candidates = find_candidates(job, trials, options, aggregator)
    chosen = choose(job, candidates, trials, options)
    small, history = chosen.make(trials.whole)

    notes = (*job.splits.notes, *_notes(job, chosen, trials))
    small = evolve(small, plan=evolve(small.plan, stages=tuple(closing_stages(small.plan))), notes=notes)
    small.ensemble.training_rows = TrainingRows(keys=job.ensemble.training_rows.keys)
    held_out = HeldOut(small, trials)
    held_out.adopt(chosen.outputs)
    state = train(small, held_out, Checkpoints())
    state.history, state.seconds = history, time.perf_counter() - started

    folder.write_recipe(to_table(recipe))
    folder.write_history(history)
    folder.write_model(small.ensemble)
    outputs = finish(small, held_out, state, catalog)
    small.ensemble.metrics["shrink"] = {
        "way": chosen.way,
        "held_out_rows": len(trials.rows),
        "candidates": [
            {"label": own.label, "loss": own.loss if math.isfinite(own.loss) else None, "chosen": own is chosen}
            for own in candidates
        ],
        "before": _summary(job.ensemble, RunFolder(options.run), raw_rows),
        "after": _summary(small.ensemble, folder, raw_rows),
    }
    result = Result(ensemble=small.ensemble.cpu(), history=history)
    folder.write_figures(result, outputs, job.splits.train.digest)
    return result


def _notes(job: Job, chosen: Candidate, trials: Trials) -> list[str]:
    notes = [f"This run is shrunk from {len(job.plan.models)} models to one ({chosen.label})."]
    if not trials.trusted:
        notes.append(Caution(f"{len(trials.rows)} held-out rows are too few to judge the ways of shrinking."))
    if trials.by_stand_ins:
        by = "a model that was made in the same way from members and rows that knew nothing of it"
        if trials.each[0].has_one_model:
            by = "the one member that knew nothing of it. No row is left to judge the small model itself"
        rows = f"{len(trials.rows):,} training rows"
        notes.append(f"Its held-out figures, calibration and coverage rest on {rows}, each answered by {by}.")
    return notes


def _summary(ensemble: Ensemble, folder: RunFolder, rows: Rows) -> Figures:
    summary = measure_costs(ensemble, folder, rows)
    if judged := rows_of(ensemble.metrics):
        part, figures = judged
        summary["judged_on"] = f"{figures['rows']:,} {part}"
        summary["figures"] = {name: figures.get(name) for name in ensemble.coding.task.headline}
    return summary
