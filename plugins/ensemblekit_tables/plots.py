"""The pictures that the report of a table adds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ensemblekit import Figure, component

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas
    from torch import Tensor

    from ensemblekit import RunView

_MOST_CURVES = 10
_MOST_POINTS = 2000


class Counts(NamedTuple):
    """For each threshold on one class's probability, from the highest down: its rows above it, and the others."""

    name: str
    true: Tensor
    false: Tensor


def counts_by_class(run: RunView) -> Iterator[Counts]:
    """Of two classes only the rarer one, and of many the commonest. A class needs rows both in it and outside it."""
    import torch

    from ensemblekit import threshold_counts

    answers, task = run.answers, run.ensemble.coding.task
    truth = torch.nn.functional.one_hot(run.targets, answers.shape[1]) if task.exclusive else run.targets
    commonest = truth.sum(0).argsort(descending=True, stable=True).tolist()
    for place in commonest[1:] if task.exclusive and len(commonest) == 2 else commonest[:_MOST_CURVES]:
        true, false = threshold_counts(answers[:, place], truth[:, place])
        if 0 < true[-1] < len(truth):
            yield Counts(task.class_names[place][:24], true, false)


@component
class _OfTables(Figure):
    def applies(self, run: RunView) -> bool:
        return run.tested and run.ensemble.preprocessing.reads == "table"


@component
class Roc(_OfTables):
    """For tables: the true positive rate against the false positive rate, at every threshold."""

    name = "roc"
    title = "ROC curve"
    tasks = ("classification", "multilabel")

    def draw(self, run: RunView, canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="false positive rate", ylabel="true positive rate")
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":", label="chance")
        for name, true, false in counts_by_class(run):
            axes.plot([0, *(false / false[-1]).tolist()], [0, *(true / true[-1]).tolist()], label=name)
        axes.legend(frameon=False, loc="lower right")


@component
class PrecisionRecall(_OfTables):
    """For tables: precision against recall, at every threshold. Dotted lines are each class's share of the rows."""

    name = "precision_recall"
    title = "Precision and recall"
    tasks = ("classification", "multilabel")

    def draw(self, run: RunView, canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.03))
        for name, true, false in counts_by_class(run):
            precision = true / (true + false)
            (line,) = axes.step(true / true[-1], precision, label=name)
            axes.axhline(precision[-1].item(), color=line.get_color(), linestyle=":", linewidth=1)
        if axes.lines:
            axes.legend(frameon=False, loc="lower left")


@component
class Residuals(_OfTables):
    """For tables: the truth minus the prediction, against the prediction. Of several values, the first."""

    name = "residuals"
    title = "Residuals"
    tasks = ("regression", "log_regression", "variance")

    def draw(self, run: RunView, canvas: Canvas) -> None:
        truth, answers = (values.reshape(len(values), -1)[:, 0] for values in (run.targets, run.answers))
        residuals, shown = truth - answers, slice(None, None, -(-len(truth) // _MOST_POINTS))
        points, counts = canvas.subplots(1, 2, sharey=True, width_ratios=(4, 1), squeeze=False)[0]
        points.plot(answers[shown], residuals[shown], ".", alpha=0.4)
        points.axhline(0, color="grey", linestyle=":")
        points.set(xlabel="predicted", ylabel="true minus predicted")
        counts.hist(residuals, 40, orientation="horizontal")
        counts.set(xlabel="rows")
