"""The built-in pictures of the report."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from ensemblekit import Figure, TaskLoss, UsageError, component

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas
    from torch import Tensor

    from ensemblekit import RunView

_MOST_NAMED = 30
_MOST_ANNOTATED = 12
_COVERAGE_DRAWN = 0.9


@component
class LearningCurves(Figure):
    """Each phase's losses, and the validation figure, by epoch."""

    name = "learning_curves"
    title = "Learning curves"
    inches = (11.5, 3.0)

    def applies(self, run: RunView) -> bool:
        return bool(run.history)

    def draw(self, run: RunView, canvas: Canvas) -> None:
        panels: defaultdict[str, defaultdict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
        for epoch, record in enumerate(run.history, 1):
            for phase, losses in record["losses"].items():
                for objective, loss in losses.items():
                    panels["training loss" if objective == TaskLoss.name else f"{objective} loss"][phase][epoch] = loss
        for epoch, record in enumerate(run.history, 1):
            if "validation" in record:
                key = "loss" if record["validation"]["accuracy"] is None else "accuracy"
                panels[f"validation {key}"][""][epoch] = record["validation"][key]
        for axes, (title, lines) in zip(canvas.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
            for phase, points in lines.items():
                axes.plot(list(points), list(points.values()), marker="o" if len(run.history) < 40 else "", label=phase)
            axes.set(title=title, xlabel="epoch", xlim=(0.5, len(run.history) + 0.5))
            axes.locator_params(axis="x", integer=True, nbins=5, min_n_ticks=1)
            if len(lines) > 1:
                axes.legend(title="phase", frameon=False)


@component
class Confusion(Figure):
    """How each class's test rows were predicted."""

    name = "confusion"
    title = "Confusion matrix"
    tasks = ("classification",)
    inches = (5.5, 4.8)

    def applies(self, run: RunView) -> bool:
        return run.tested and len(run.ensemble.classes) <= 2000

    def draw(self, run: RunView, canvas: Canvas) -> None:
        classes = len(run.ensemble.classes)
        counts = (run.targets * classes + run.decided.argmax(1)).bincount(minlength=classes**2).view(classes, classes)
        axes = canvas.add_subplot(xlabel="predicted", ylabel="true")
        shares = 100 * counts / counts.sum(1, keepdim=True).clamp_min(1)
        _matrix(axes, shares, counts, run.ensemble.class_names, "% of the true class")


@component
class Reliability(Figure):
    """Accuracy against confidence."""

    name = "reliability"
    title = "Reliability"
    tasks = ("classification",)
    inches = (5.5, 4.8)

    def applies(self, run: RunView) -> bool:
        return run.tested

    def draw(self, run: RunView, canvas: Canvas) -> None:
        from ensemblekit.builtin.metrics.classification import calibration_bins

        rows, confidence, right = calibration_bins(run.answers, run.targets)
        top, bottom = canvas.subplots(2, sharex=True, height_ratios=(4, 1), squeeze=False)[:, 0]
        top.plot([0, 1], [0, 1], color="grey", linestyle=":", label="perfect")
        top.plot((confidence / rows)[rows > 0], (right / rows)[rows > 0], marker="o", label="ensemble")
        top.set(ylabel="accuracy")
        top.legend(frameon=False)
        bottom.stairs(rows, [edge / len(rows) for edge in range(len(rows) + 1)], fill=True)
        bottom.set(xlabel="confidence", ylabel="rows")


@component
class Disagreement(Figure):
    """How often each two of the first 100 members choose different classes."""

    name = "disagreement"
    title = "Disagreement between members"
    tasks = ("classification",)
    inches = (5.5, 4.8)

    def applies(self, run: RunView) -> bool:
        return run.tested and run.ensemble.whole_members and len(run.outputs) > 1

    def draw(self, run: RunView, canvas: Canvas) -> None:
        from ensemblekit import disagreement

        shares = 100 * disagreement(run.outputs[:100].argmax(2))
        axes = canvas.add_subplot(xlabel="member", ylabel="member")
        _matrix(axes, shares, shares.round(decimals=1), [str(member) for member in range(len(shares))], "% of rows")


@component
class LabelScores(Figure):
    """Each label's precision against its recall."""

    name = "label_scores"
    title = "Precision and recall of each label"
    tasks = ("multilabel",)

    def applies(self, run: RunView) -> bool:
        return run.tested

    def draw(self, run: RunView, canvas: Canvas) -> None:
        chosen = run.decided > 0.5
        hits = (chosen * run.targets).sum(0)
        recall, precision = hits / run.targets.sum(0).clamp_min(1), hits / chosen.sum(0).clamp_min(1)
        axes = canvas.add_subplot(xlabel="recall", ylabel="precision", xlim=(-0.03, 1.08), ylim=(-0.03, 1.05))
        axes.scatter(recall, precision, alpha=0.7)
        if len(hits) <= _MOST_NAMED:
            for name, *place in zip(run.ensemble.class_names, recall.tolist(), precision.tolist(), strict=True):
                axes.annotate(name[:16], place, (4, 3), textcoords="offset points", size=8)  # type: ignore[arg-type]


@component
class PredictedValues(Figure):
    """Predictions against the truth, for up to four values. Bars are the intervals of 90% coverage."""

    name = "predicted_values"
    title = "Predictions against the truth"
    tasks = ("regression", "log_regression", "variance")

    def applies(self, run: RunView) -> bool:
        return run.tested

    def draw(self, run: RunView, canvas: Canvas) -> None:
        shown = slice(None, None, -(-len(run.targets) // 500))
        truth, answers = (values.reshape(len(values), -1)[shown] for values in (run.targets, run.answers))
        intervals = _intervals(run, shown)
        names = run.ensemble.coding.task.column_names[:4]
        for place, name in enumerate(names):
            side = 1 if len(names) == 1 else 2
            axes = canvas.add_subplot(-(-len(names) // side), side, place + 1, xlabel="true", ylabel="predicted")
            axes.set_title(name if len(names) > 1 else "")
            if intervals is not None:
                _bars(axes, truth[:, place], intervals.reshape(*truth.shape, 2)[:, place])
            axes.plot(truth[:, place], answers[:, place], ".", alpha=0.5)
            middle = truth[:, place].mean().item()
            axes.axline((middle, middle), slope=1, color="grey", linestyle=":")


@component
class IntervalCoverage(Figure):
    """How often the truth lies within the central part of its predicted distribution."""

    name = "interval_coverage"
    title = "Coverage of the predicted distributions"
    tasks = ("variance",)

    def applies(self, run: RunView) -> bool:
        return run.tested

    def draw(self, run: RunView, canvas: Canvas) -> None:
        import torch

        distances = (run.targets - run.answers).abs() / run.ensemble.uncertainty_of(run.outputs)["deviation"]
        claimed = torch.linspace(0, 1, 51).double()
        needed = torch.erf(distances.flatten() / 2**0.5)
        axes = canvas.add_subplot(xlabel="share claimed", ylabel="share covered")
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":", label="perfect")
        axes.plot(claimed, (needed <= claimed[:, None]).double().mean(1), label="ensemble")
        axes.legend(frameon=False)


def _intervals(run: RunView, rows: slice) -> Tensor | None:
    """None if the run has too few held-out rows, or is of an earlier release."""
    try:
        bound = run.ensemble.conformal.bound(_COVERAGE_DRAWN)
    except UsageError:
        return None
    return run.ensemble.regions_of(run.outputs[:, rows], bound)


def _bars(axes: Axes, places: Tensor, intervals: Tensor) -> None:
    """As one line with gaps, which is far quicker to write than a line for each."""
    from torch.nn import functional

    heights = functional.pad(intervals, (0, 1), value=float("nan")).flatten()
    label = f"{_COVERAGE_DRAWN:.0%} interval"
    axes.plot(places.repeat_interleave(3), heights, color="lightsteelblue", linewidth=0.7, label=label)
    axes.legend(frameon=False, loc="upper left")


def _matrix(axes: Axes, shades: Tensor, numbers: Tensor, names: list[str], meaning: str) -> None:
    image = axes.imshow(shades.numpy(), cmap="Blues", vmin=0, interpolation="nearest")
    axes.figure.colorbar(image, ax=axes, label=meaning, shrink=0.7)
    if len(names) <= _MOST_NAMED:
        short = [name if len(name) <= 16 else f"{name[:15]}…" for name in names]
        slanted = max(map(len, short)) > 2
        axes.set_xticks(range(len(names)), short, rotation=45 * slanted, ha="right" if slanted else "center")
        axes.set_yticks(range(len(names)), short)
    if len(names) <= _MOST_ANNOTATED:
        for row, line in enumerate(numbers.tolist()):
            for column, number in enumerate(line):
                colour = "white" if shades[row, column] > 0.6 * shades.max() else "black"
                axes.text(column, row, f"{number:g}" if number else "", ha="center", va="center", color=colour, size=8)


PLOTS = (LearningCurves, Confusion, Reliability, Disagreement, LabelScores, PredictedValues, IntervalCoverage)
