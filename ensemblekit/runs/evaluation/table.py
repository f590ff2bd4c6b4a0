"""Figures as text."""

from collections.abc import Mapping
from typing import Any

from ensemblekit.contracts.tasks.base import Task
from ensemblekit.runs.evaluation.measuring import Figures

# Each figure's heading, and whether it is a share, an amount in the target's units, or some other number.
_SHOWN = {
    "accuracy": ("accuracy", "share"),
    "accuracy_interval": ("95% interval", "interval"),
    "balanced_accuracy": ("balanced accuracy", "share"),
    "label_accuracy": ("labels right", "share"),
    "exact_match": ("all labels right", "share"),
    "macro_f1": ("macro F1", "number"),
    "micro_f1": ("micro F1", "number"),
    "auc": ("AUC", "number"),
    "average_precision": ("average precision", "number"),
    "rmse": ("RMSE", "amount"),
    "rmsle": ("RMSLE", "number"),
    "mae": ("MAE", "amount"),
    "r2": ("R2", "number"),
    "nll": ("NLL", "number"),
    "brier": ("Brier score", "number"),
    "ece": ("ECE", "number"),
    "crps": ("CRPS", "amount"),
    "coverage": ("within the central 90%", "share"),
    "disagreement": ("disagreement", "share"),
    "oracle_accuracy": ("some member right", "share"),
}
_COLUMNS = (
    "accuracy",
    "accuracy_interval",
    "label_accuracy",
    "micro_f1",
    "auc",
    "rmse",
    "rmsle",
    "mae",
    "r2",
    "nll",
    "ece",
)
# Lists with a figure for each class, label or value: their title, and the figure that each item is.
_BY_COLUMN = {
    "per_class_accuracy": ("Accuracy per class", "accuracy"),
    "per_label_f1": ("F1 per label", "macro_f1"),
    "per_value_rmse": ("RMSE per value", "rmse"),
}


def results_table(figures: Figures) -> tuple[list[str], list[list[str]], list[list[str]]]:
    """The header, a row for each member, and the ensemble's rows."""
    keys = [key for key in _COLUMNS if any(own.get(key) is not None for own in (figures, *figures["members"]))]

    def row(name: str, own: Figures) -> list[str]:
        return [name, *(show_figure(key, own.get(key)) for key in keys)]

    members = [row(f"member {number}: {_role(own)}", own) for number, own in enumerate(figures["members"])]
    totals = [row(f"ensemble by {figures['plain']['aggregator']}", figures["plain"])] if "plain" in figures else []
    return ["", *(_SHOWN[key][0] for key in keys)], members, [*totals, row("ensemble", figures)]


def headline(figures: Figures, task: Task) -> list[tuple[str, str]]:
    """The figures that sum a run up, each with its label."""
    labels = {key: _SHOWN[key][0] for key in (*task.headline, "disagreement", "oracle_accuracy")}
    if "ece" in labels:
        labels["ece"] = "calibration error"
    if figures.get("accuracy_interval"):
        labels["accuracy"] += f" ({show_figure('accuracy_interval', figures['accuracy_interval'])})"
    return [(label, show_figure(key, figures[key])) for key, label in labels.items() if figures.get(key) is not None]


def by_column(figures: Figures, task: Task) -> list[tuple[str, list[tuple[str, str]]]]:
    """Lists with their titles, in which each class, label or value has its figure."""
    return [
        (
            title,
            [(name, show_figure(each, own) or "no rows") for name, own in zip(task.column_names, values, strict=True)],
        )
        for key, (title, each) in _BY_COLUMN.items()
        if len(values := figures.get(key) or ()) > 1
    ]


def columns_table(metrics: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Each named column of the input with its importance and its reading, the most important first."""
    columns = sorted(metrics.get("columns", ()), key=lambda own: (own["importance"] is None, -(own["importance"] or 0)))
    return [
        (own["name"], "" if own["importance"] is None else f"{own['importance']:+,.1%}", own["reading"])
        for own in columns
    ]


def rows_of(metrics: Mapping[str, Any]) -> tuple[str, Figures] | None:
    """What to call the rows that a run is judged by, and its figures on them."""
    if "test" in metrics:
        return "test rows", metrics["test"]
    if "validation" not in metrics:
        return None
    return "out-of-fold rows" if metrics["validation"].get("out_of_fold") else "validation rows", metrics["validation"]


def heading(key: str) -> str:
    return _SHOWN[key][0]


def show_figure(key: str, value: Any) -> str:
    if value is None:
        return ""
    match _SHOWN[key][1]:
        case "interval":
            return f"{100 * value[0]:.1f} to {100 * value[1]:.1f}"
        case "share":
            return f"{value:.2%}"
        case "amount":
            return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return f"{value:.4f}"


def _role(member: Figures) -> str:
    if "for" not in member:
        return str(member["learner"])
    ours = member["for"][0] if len(member["for"]) == 1 else f"{len(member['for'])} classes"
    return f"{ours} vs {member.get('against', 'the rest')}"
