"""What an ensemble gains over one member, judged on the same rows."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ensemblekit.contracts.arrays import by_rows
from ensemblekit.contracts.formulas import NORMAL_95
from ensemblekit.contracts.tasks.base import Task
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.runs.evaluation.measuring import Figures, Measurement


def measure_gain(ensemble: Ensemble, test: Measurement, targets: Tensor, held_out: Sequence[Figures]) -> Figures | None:
    """Over the members' mean, and over the member with the best `held_out` figures. Above 0 is better.

    Members have no fitted thresholds, so the ensemble is taken without its own.
    """
    if not ensemble.whole_members or ensemble.coding.members < 2 or len(targets) < 2:
        return None
    task = ensemble.coding.task
    name = next(iter(test.member_rows))
    own = by_rows(lambda part, truth: task.member_rows(part[None], truth)[name][0], test.scores, targets)
    (metric,) = task.member_figures({name: 0.0})
    sign = 1 if metric.endswith("accuracy") else -1
    figures, influences = _linearised(task, name, torch.cat([own[None], test.member_rows[name]]))
    if not influences.isfinite().all():
        return None

    def over(members: slice) -> Figures:
        gain = sign * (figures[0] - figures[1:][members].mean()).item()
        error = (influences[0] - influences[1:][members].mean(0)).std().item() / math.sqrt(len(targets))
        return {"gain": gain, "interval": [gain - NORMAL_95 * error, gain + NORMAL_95 * error]}

    found: Figures = {"metric": metric, "mean_member": over(slice(None))}
    judged: Mapping[int, float] = {n: member[metric] for n, member in enumerate(held_out) if member[metric] is not None}
    if judged:
        chosen = max(judged, key=lambda number: sign * judged[number])
        found["chosen_member"] = {"member": chosen} | over(slice(chosen, chosen + 1))
    return found


def _linearised(task: Task, name: str, rows: Tensor) -> tuple[Tensor, Tensor]:
    """From values (N, R), the figures (N,) of their means, and each row's influence on those: the delta method."""

    def figures_of(means: Tensor) -> Tensor:
        figures = [figure for mean in means.tolist() for figure in task.member_figures({name: mean}).values()]
        return torch.tensor(figures, dtype=torch.float64)

    means = rows.double().mean(1)
    figures, steps = figures_of(means), (1e-6 * means).clamp_min(1e-100)
    return figures, rows * ((figures_of(means + steps) - figures) / steps)[:, None]
