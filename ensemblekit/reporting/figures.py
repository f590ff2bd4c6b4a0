"""The figures that any run gets."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from ensemblekit.components.base import component
from ensemblekit.components.kinds import Figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas
    from torch import Tensor

    from ensemblekit.reporting.view import RunView

_MOST_NAMED = 30
_MOST_ANNOTATED = 12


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
                    panels[f"{objective} loss"][phase][epoch] = loss
        for epoch, record in enumerate(run.history, 1):
            if "validation" in record:
                key = "accuracy" if run.ensemble.classes else "loss"
                panels[f"validation {key}"][""][epoch] = record["validation"][key]
        for axes, (title, lines) in zip(canvas.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
            for phase, points in lines.items():
                axes.plot(list(points), list(points.values()), marker="o" if len(run.history) < 40 else "", label=phase)
            axes.set(title=title, xlabel="epoch", xlim=(0.5, len(run.history) + 0.5))
            axes.locator_params(axis="x", integer=True, nbins=5, min_n_ticks=1)
            if "" not in lines:
                axes.legend(title="phase", frameon=False)


@component
class Confusion(Figure):
    """How each class's test rows were predicted."""

    name = "confusion"
    title = "Confusion matrix"
    inches = (5.5, 4.8)

    def applies(self, run: RunView) -> bool:
        return run.tested and 0 < len(run.ensemble.classes) <= 2000

    def draw(self, run: RunView, canvas: Canvas) -> None:
        classes = len(run.ensemble.classes)
        counts = (run.targets * classes + run.answers.argmax(1)).bincount(minlength=classes**2).view(classes, classes)
        axes = canvas.add_subplot(xlabel="predicted", ylabel="true")
        shares = 100 * counts / counts.sum(1, keepdim=True).clamp_min(1)
        _matrix(axes, shares, counts, run.ensemble.class_names, "% of the true class")


@component
class Reliability(Figure):
    """Accuracy against confidence."""

    name = "reliability"
    title = "Reliability"
    inches = (5.5, 4.8)

    def applies(self, run: RunView) -> bool:
        return run.tested and bool(run.ensemble.classes)

    def draw(self, run: RunView, canvas: Canvas) -> None:
        from ensemblekit.evaluation.formulas import calibration_bins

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
    """How often each two members choose different classes."""

    name = "disagreement"
    title = "Disagreement between members"
    inches = (5.5, 4.8)

    def applies(self, run: RunView) -> bool:
        return run.tested and run.ensemble.coding.kind == "logits" and len(run.outputs) > 1

    def draw(self, run: RunView, canvas: Canvas) -> None:
        from ensemblekit.evaluation.formulas import disagreement

        shares = 100 * disagreement(run.outputs.argmax(2))
        axes = canvas.add_subplot(xlabel="member", ylabel="member")
        _matrix(axes, shares, shares.round(decimals=1), [str(member) for member in range(len(shares))], "% of rows")


@component
class PredictedValues(Figure):
    """Regression's predictions against the truth, with the members' spread."""

    name = "predicted_values"
    title = "Predictions, with the members' spread"

    def applies(self, run: RunView) -> bool:
        return run.tested and not run.ensemble.classes

    def draw(self, run: RunView, canvas: Canvas) -> None:
        shown = slice(None, None, -(-len(run.targets) // 500))
        axes = canvas.add_subplot(xlabel="true", ylabel="predicted")
        axes.errorbar(
            run.targets[shown], run.answers[shown], run.ensemble.spread(run.outputs)[shown], fmt=".", alpha=0.5
        )
        middle = run.targets.mean().item()
        axes.axline((middle, middle), slope=1, color="grey", linestyle=":")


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


FIGURES: tuple[type[Figure], ...] = (LearningCurves, Confusion, Reliability, Disagreement, PredictedValues)
