"""What a user should be told about a run's figures."""

from torch import Tensor

from ensemblekit.model.ensemble import Ensemble
from ensemblekit.runs.evaluation.measuring import Figures


def remarks(figures: Figures, ensemble: Ensemble, targets: Tensor) -> list[str]:
    members, task, notes = figures["members"], ensemble.coding.task, []
    if ensemble.coding.matrix is not None:
        weak = [n for n, member in enumerate(members) if member["auc"] is not None and member["auc"] <= 0.55]
    elif ensemble.whole_members and not any(None in member.values() for member in members):
        weak = [n for n, member in enumerate(members) if not task.beats_chance(member, targets)]
    else:
        return []
    if weak:
        who = f"Member {weak[0]} is" if len(weak) == 1 else f"Members {', '.join(map(str, weak))} are"
        notes.append(f"{who} not shown to be better than chance, or than always giving the same answer.")

    key = next((key for key in task.headline if key in members[0] and figures.get(key) is not None), None)
    if key and ensemble.whole_members and len(members) > 1:
        sign = 1 if key.endswith("accuracy") else -1
        best = max(range(len(members)), key=lambda n: sign * members[n][key])
        if sign * members[best][key] >= sign * figures[key]:
            notes.append(f"On the test rows the ensemble is no better than its best member, member {best}.")
    return notes
