"""What a user should be told about a run's figures."""

from torch import Tensor

from ensemblekit.contracts.notes import Caution
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.runs.evaluation.measuring import Figures


def remarks_on_members(figures: Figures, ensemble: Ensemble, targets: Tensor) -> list[str]:
    members, task = figures["members"], ensemble.coding.task
    if ensemble.coding.matrix is not None:
        weak = [n for n, member in enumerate(members) if member["auc"] is not None and member["auc"] <= 0.55]
    elif ensemble.whole_members and not any(None in member.values() for member in members):
        weak = [n for n, member in enumerate(members) if not task.beats_chance(member, targets)]
    else:
        return []
    if not weak:
        return []
    who = f"Member {weak[0]} is" if len(weak) == 1 else f"Members {', '.join(map(str, weak))} are"
    return [Caution(f"{who} not shown to be better than chance, or than always giving the same answer.")]


def remark_on_gain(found: Figures) -> str:
    """A warning only if the ensemble is shown to be the worse."""
    metric, others = found["metric"], {"its mean member": found["mean_member"]}
    if chosen := found.get("chosen_member"):
        others[f"member {chosen['member']}, which held-out rows would choose"] = chosen
    in_points = metric.endswith("accuracy")

    def amount(gain: float) -> str:
        if in_points:
            return f"{100 * gain:+.2f}"
        return f"{gain:+,.0f}" if abs(gain) >= 100 else f"{gain:+.3g}"

    parts = [
        f"{amount(own['gain'])} ({' to '.join(map(amount, own['interval']))}) over {name}"
        for name, own in others.items()
    ]
    unit = f"points of {metric.replace('_', ' ')}" if in_points else f"{metric.upper()} saved"
    text = f"The ensemble's gain on the test rows, in {unit} with its 95% interval, is {' and '.join(parts)}."
    if any(own["interval"][1] < 0 for own in others.values()):
        return Caution(f"One member would do better than the ensemble. {text}")
    return text
