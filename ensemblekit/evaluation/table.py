"""Members beside the ensemble, as rows of text."""

from typing import Any

from ensemblekit.evaluation.figures import Figures

_COLUMNS = {
    "accuracy": "accuracy",
    "accuracy_interval": "95% interval",
    "auc": "AUC",
    "nll": "NLL",
    "ece": "ECE",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
}


def results_table(figures: Figures) -> tuple[list[str], list[list[str]], list[list[str]]]:
    """The header, a row for each member, and the ensemble's rows."""
    keys = [key for key in _COLUMNS if key in figures]

    def row(name: str, own: Figures) -> list[str]:
        return [name, *(_cell(key, own.get(key)) for key in keys)]

    members = [row(f"member {number}: {_role(own)}", own) for number, own in enumerate(figures["members"])]
    totals = [row(f"plain {figures['plain']['aggregator']}", figures["plain"])] if "plain" in figures else []
    return ["", *(_COLUMNS[key] for key in keys)], members, [*totals, row("ensemble", figures)]


def _role(member: Figures) -> str:
    if "for" not in member:
        return str(member["learner"])
    ours = member["for"][0] if len(member["for"]) == 1 else f"{len(member['for'])} classes"
    return f"{ours} vs {member.get('against', 'the rest')}"


def _cell(key: str, value: Any) -> str:
    if value is None:
        return ""
    if key == "accuracy_interval":
        return f"{100 * value[0]:.1f} to {100 * value[1]:.1f}"
    return f"{value:.2%}" if key == "accuracy" else f"{value:.4g}" if key in ("rmse", "mae") else f"{value:.4f}"


def headline(figures: Figures) -> list[tuple[str, str]]:
    """The figures that sum a run up, each with its label."""
    shares = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy"}
    others = {"macro_f1": "macro F1", "auc": "AUC", "nll": "NLL", "brier": "Brier score", "ece": "calibration error"}
    others |= {key: _COLUMNS[key] for key in ("rmse", "mae", "r2")}
    of_members = {"disagreement": "disagreement", "oracle_accuracy": "some member right"}
    if "accuracy" in figures:
        shares["accuracy"] += f" ({_cell('accuracy_interval', figures['accuracy_interval'])})"
    return [
        (label, _cell(key if key in others else "accuracy", figures[key]))
        for key, label in (shares | others | of_members).items()
        if figures.get(key) is not None
    ]
