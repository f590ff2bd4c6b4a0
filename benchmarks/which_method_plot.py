"""The plot of which_method.py: each figure against the costs of training and of prediction."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

Figures = dict[str, float]

FAMILIES = {
    "one model": ["single", "swa", "soup"],
    "side by side": ["deep", "bagging", "fusion", "adversarial", "neural_forest"],
    "one network's size": ["batch_ensemble", "packed", "mimo"],
    "boosting": ["gradient_boosting", "soft_boosting"],
    "copies of one network": ["snapshot", "fast_geometric", "checkpoint", "auto_ensemble", "swag", "mc_dropout"],
}
COLOURS = ("#555555", "#0072b2", "#009e73", "#d55e00", "#cc79a7")
MARKERS = "osD^vP"
PANELS = {
    "accuracy": "accuracy, %",
    "log loss": "log loss",
    "ECE": "calibration error, %",
    "with noise": "with noise, %",
    "with blur": "with blur, %",
    "AUROC": "AUROC of MNIST",
}
COSTS = {"training": "seconds of training", "prediction": "seconds to predict 10,000 images"}


def draw(means: Mapping[str, Figures], path: Path) -> None:
    styles = {
        method: {"color": colour, "marker": marker, "linestyle": ""}
        for family, colour in zip(FAMILIES.values(), COLOURS, strict=True)
        for method, marker in zip(family, MARKERS, strict=False)
        if method in means
    }
    figure = Figure((9, 11), layout="constrained")
    grid = figure.subplots(len(PANELS), len(COSTS), sharex="col", sharey="row")
    for row, (name, label) in zip(grid, PANELS.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, cost in zip(row, COSTS, strict=True):
            for method, style in styles.items():
                axes.plot(means[method][cost], means[method][name], **style)
            axes.grid(alpha=0.3)
            axes.spines[["top", "right"]].set_visible(False)
    for axes, label in zip(grid[-1], COSTS.values(), strict=True):
        axes.set(xlabel=label, xscale="log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    handles = [Line2D([], [], label=method, **style) for method, style in styles.items()]  # type: ignore[arg-type]
    figure.legend(handles=handles, loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=90)
