"""The figures of an ensemble and of its members on some rows, as they go into metrics.json."""

import math
from typing import Any

import torch
from torch import Tensor

from ensemblekit.aggregators.components import plain_aggregator
from ensemblekit.components.catalog import Catalog
from ensemblekit.components.kinds import Metric
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.evaluation import formulas

Figures = dict[str, Any]


@torch.no_grad()
def measure(ensemble: Ensemble, outputs: Tensor, targets: Tensor, catalog: Catalog) -> Figures:
    """From members' outputs (N, R, K) and the rows' targets (R,). A figure that is undefined is None."""
    coding, answers = ensemble.coding, ensemble.answer(outputs).cpu().double()
    figures: Figures = {"rows": len(targets)}
    for name, _, metric in catalog.of(Metric).claims():
        if metric.task == coding.task.kind:
            figures[name] = _plain(metric().build()(answers, targets))

    if coding.kind == "values":
        values = ensemble.to_target_units(outputs)[..., 0].cpu().double()
        members = [{"rmse": _plain(formulas.rmse(own, targets))} for own in values]
    else:
        figures["accuracy_interval"] = formulas.wilson_interval(figures["accuracy"], len(targets))
        outputs = outputs.cpu()
        if ensemble.aggregation != (plain := plain_aggregator(coding)):
            accuracy = _accuracy(plain.build(coding)(outputs).argmax(1) == targets)
            figures["plain"] = {"aggregator": plain.name, **accuracy}
        if coding.kind == "binary":
            members = _binary_members(ensemble, outputs, targets)
        else:
            members = _whole_task_members(outputs, targets)
            figures |= _diversity(outputs.argmax(2), targets)
    figures["members"] = [
        {"learner": learner.name, "parameters": count_parameters(module), **own}
        for learner, module, own in zip(ensemble.learners, ensemble.members, members, strict=True)
    ]
    return figures


def count_parameters(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _whole_task_members(outputs: Tensor, targets: Tensor) -> list[Figures]:
    return [
        _accuracy(own.argmax(1) == targets) | {"nll": _plain(formulas.nll(own.double().softmax(1), targets))}
        for own in outputs
    ]


def _binary_members(ensemble: Ensemble, outputs: Tensor, targets: Tensor) -> list[Figures]:
    """Each member is judged on its own question, and only on the rows that it is about."""
    members = []
    for row, margins in zip(ensemble.decoder.matrix.cpu(), ensemble.decoder.margins(outputs), strict=True):
        signs = row[targets]
        margins, positive = margins[signs != 0], signs[signs != 0] > 0
        ours, theirs = ([ensemble.class_names[k] for k in (row == sign).nonzero()] for sign in (1, -1))
        sides = {"for": ours} | ({"against": theirs[0]} if len(theirs) == 1 else {})
        members.append(
            sides | _accuracy((margins > 0) == positive) | {"auc": _plain(formulas.binary_auc(margins, positive))}
        )
    return members


def _diversity(choices: Tensor, targets: Tensor) -> Figures:
    members = len(choices)
    return {
        "disagreement": _plain(formulas.disagreement(choices).sum() / (members * (members - 1))),
        "oracle_accuracy": _plain((choices == targets).any(0).double().mean()),
    }


def _accuracy(right: Tensor) -> Figures:
    accuracy = _plain(right.double().mean())
    interval = None if accuracy is None else formulas.wilson_interval(accuracy, len(right))
    return {"accuracy": accuracy, "accuracy_interval": interval}


def _plain(figure: Tensor) -> Any:
    if figure.dim():
        return [_plain(part) for part in figure]
    return figure.item() if math.isfinite(figure.item()) else None
