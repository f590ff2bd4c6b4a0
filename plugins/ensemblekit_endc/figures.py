"""The paper's pictures of each chain, for the report of any run with a decomposition."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ensemblekit import Figure, component

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas
    from torch import Tensor

    from ensemblekit import RunView

_MOST_MEMBERS = 10
_COLUMNS = 5
_BINS = 40


class Question(NamedTuple):
    """One member's outputs on the test rows of its own classes and on those of the rest."""

    label: str
    own: Tensor
    rest: Tensor
    auc: float


@component
class _PerMember(Figure):
    def applies(self, run: RunView) -> bool:
        return run.tested and bool(questions(run))


@component
class OutputHistograms(_PerMember):
    """Each member's outputs on its own rows and on the rest."""

    name = "output_histograms"
    title = "Each member's outputs (the ten weakest, if there are more)"
    inches = (11.5, 4.4)

    def draw(self, run: RunView, canvas: Canvas) -> None:
        import numpy as np

        shown = questions(run)
        for place, question in enumerate(shown, 1):
            axes = canvas.add_subplot(math.ceil(len(shown) / _COLUMNS), min(len(shown), _COLUMNS), place, yticks=[])
            sides = {"own": question.own.double().numpy(), "rest": question.rest.double().numpy()}
            # A few far outputs would squeeze the others into one bar, so the outermost bars take them in.
            low, high = np.quantile(np.concatenate(list(sides.values())), (0.005, 0.995))
            edges = np.histogram_bin_edges((low, high), _BINS)
            for label, outputs in sides.items():
                shares = np.histogram(outputs.clip(low, high), edges)[0] / len(outputs)
                axes.stairs(shares, edges, fill=True, alpha=0.6, label=label)
            axes.set_title(question.label, fontsize="small")
        canvas.axes[0].legend(frameon=False)


@component
class RocCurves(_PerMember):
    """Each member's ROC curve, with the area under it."""

    name = "roc_curves"
    title = "ROC curves (the ten weakest, if there are more)"
    inches = (5.5, 4.8)

    def draw(self, run: RunView, canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="false positive rate", ylabel="true positive rate")
        for question in questions(run):
            axes.plot(*roc_curve(question.own, question.rest), label=f"{question.label} (AUC {question.auc:.3f})")
        axes.legend(frameon=False, fontsize="small", loc="lower right")


def questions(run: RunView) -> list[Question]:
    """In order, the members that have test rows on both sides; if there are many, those with the lowest AUC."""
    import torch

    from ensemblekit import binary_auc

    found, names = [], run.ensemble.class_names
    for member, row in enumerate(run.ensemble.coding.matrix or ()):
        outputs, signs = run.outputs[member, :, 0], torch.tensor(row)[run.targets]
        auc = binary_auc(outputs[signs != 0], signs[signs != 0] > 0).item()
        label = f"member {member}"
        if row.count(1) == 1:
            label += f": {names[row.index(1)]}" + (f" vs {names[row.index(-1)]}" if row.count(-1) == 1 else "")
        if not math.isnan(auc):
            found.append(Question(label, outputs[signs > 0], outputs[signs < 0], auc))
    weakest = sorted(range(len(found)), key=lambda place: found[place].auc)[:_MOST_MEMBERS]
    return [found[place] for place in sorted(weakest)]


def roc_curve(own: Tensor, rest: Tensor) -> tuple[list[float], list[float]]:
    """The false and the true positive rates, as the threshold falls through all outputs."""
    import torch

    from ensemblekit import threshold_counts

    true, false = threshold_counts(torch.cat([own, rest]), torch.arange(len(own) + len(rest)) < len(own))
    return [0.0, *(false / len(rest)).tolist()], [0.0, *(true / len(own)).tolist()]
