"""What a user should be told about a run's figures."""

import torch
from torch import Tensor

from ensemblekit.evaluation.figures import Figures
from ensemblekit.task import Coding


def remarks(figures: Figures, coding: Coding, targets: Tensor) -> list[str]:
    members, notes = figures["members"], []
    if coding.kind == "binary":
        weak = [n for n, member in enumerate(members) if member["auc"] is not None and member["auc"] <= 0.55]
    elif coding.kind == "logits":
        commonest = torch.bincount(targets).max().item() / len(targets)
        weak = [n for n, member in enumerate(members) if member["accuracy_interval"][0] <= commonest]
    else:
        weak = [n for n, member in enumerate(members) if member["rmse"] >= targets.std(correction=0).item()]
    if weak:
        who = f"Member {weak[0]} is" if len(weak) == 1 else f"Members {', '.join(map(str, weak))} are"
        notes.append(f"{who} not shown to be better than chance, or than always giving the same answer.")

    if coding.kind != "binary" and len(members) > 1:
        key, sign = ("accuracy", 1) if coding.kind == "logits" else ("rmse", -1)
        best = max(range(len(members)), key=lambda n: sign * members[n][key])
        if sign * members[best][key] >= sign * figures[key]:
            notes.append(f"On the test rows the ensemble is no better than its best member, member {best}.")
    return notes
