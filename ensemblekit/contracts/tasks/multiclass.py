"""One class for each row."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ensemblekit.contracts.arrays import by_rows
from ensemblekit.contracts.errors import UsageError, suggest
from ensemblekit.contracts.inputs import precise
from ensemblekit.contracts.tasks.base import Label, Task
from ensemblekit.contracts.tasks.calibration import doubt, find_shift, find_temperature
from ensemblekit.contracts.tasks.sets import probable, set_columns

_MOST_SHIFTED_CLASSES = 100


@attrs.frozen(kw_only=True)
class Multiclass(Task):
    """Targets are class numbers (B,), outputs are logits, and answers are probabilities (B, C)."""

    kind = "classification"
    outputs = "logits"
    default_loss = "cross_entropy"
    metric_kinds = ("classification",)
    headline = ("accuracy", "balanced_accuracy", "macro_f1", "auc", "nll", "brier", "ece")
    exclusive = True

    def __str__(self) -> str:
        return f"{self.scores} classes"

    def match(self, found: Task) -> list[int]:
        """Classes are matched by name, or by label where that fails and one side has no names of its own."""
        self.check_kind(found)
        unnamed = any(task == Multiclass(classes=task.classes) for task in (found, self))
        by_name = set(found.class_names) <= set(self.class_names) or not unnamed
        ours, theirs = (task.class_names if by_name else task.classes for task in (self, found))
        numbers: dict[Label, int] = {key: number for number, key in enumerate(ours)}
        by_text = {str(key): number for key, number in numbers.items()}  # A folder called 7 is the label 7.
        return [numbers.get(key, by_text.get(str(key), -1)) for key in theirs]

    def adopt(self, found: Task, targets: Tensor) -> Tensor:
        numbers = self.match(found)
        if unknown := [found.class_names[k] for k in targets.unique().tolist() if numbers[k] < 0]:
            raise UsageError(f"the data has classes that the model does not know: {', '.join(unknown[:10])}.")
        return torch.tensor(numbers)[targets]

    def fitted_to(self, targets: Tensor) -> Self:
        if len(present := targets.unique()) < 2:
            name = self.class_names[present[0]]
            raise UsageError(f"every training row is of the class {name!r}; two classes are needed.")
        return self

    def strata(self, targets: Tensor) -> Tensor:
        return targets

    def absent(self, targets: Tensor) -> list[str]:
        counts = torch.bincount(targets, minlength=self.scores).tolist()
        return [name for name, count in zip(self.class_names, counts, strict=True) if not count]

    def class_weights(self, asked: str | Mapping[str, float] | Sequence[float], targets: Tensor) -> Tensor:
        if isinstance(asked, str):
            return 1 / torch.bincount(targets, minlength=self.scores).clamp_min(1).float()
        if not isinstance(asked, Mapping):
            if len(asked) != self.scores:
                raise UsageError(f"train.class_weights lists {len(asked)} weights for {self}.")
            return torch.tensor(asked).float()
        numbers = {str(label): k for labels in (self.classes, self.class_names) for k, label in enumerate(labels)}
        weights = torch.ones(self.scores).float()
        for name, weight in asked.items():
            if name not in numbers:
                raise UsageError(f"train.class_weights: there is no class {name!r}. {suggest(name, self.class_names)}")
            weights[numbers[name]] = weight
        return weights

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(scores.flatten(0, -2), targets.flatten(), reduction="none").view(targets.shape)

    def soft_losses(self, scores: Tensor, wanted: Tensor) -> Tensor:
        return -(wanted.softmax(-1) * scores.log_softmax(-1)).sum(-1)

    def right(self, scores: Tensor, targets: Tensor) -> Tensor:
        return scores.argmax(-1) == targets

    def mean(self, outputs: Tensor, weights: Tensor | None = None) -> Tensor:
        logs = outputs.log_softmax(-1)
        if weights is not None:
            logs = logs + weights.log()[:, None, None]
        return logs.logsumexp(0).log_softmax(-1)

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def translate(self, found: Task, scores: Tensor, temperature: Tensor) -> Tensor:
        return found.answer(scores, temperature)[:, found.match(self)].clamp_min(1e-30).log()

    def answer(self, scores: Tensor, temperature: Tensor) -> Tensor:
        return (scores / temperature).softmax(1)

    def fit_temperature(self, scores: Tensor, targets: Tensor, weights: Tensor | None) -> float:
        soft = doubt(len(targets))
        wanted = (1 - soft) * scores.gather(1, targets[:, None])[:, 0] + soft * scores.mean(1)

        def slope(temperature: float) -> Tensor:
            excess = by_rows(lambda own: torch.linalg.vecdot((own / temperature).softmax(1), own), scores) - wanted
            return precise(excess if weights is None else excess * weights).sum()

        return find_temperature(slope)

    def shifted(self, answers: Tensor, shift: Tensor) -> Tensor:
        if not shift.any():
            return answers
        return (answers.log() + shift.to(answers)).softmax(1)

    def fit_shift(self, answers: Tensor, targets: Tensor, error: Callable[[Tensor, Tensor], float]) -> Tensor:
        """One class after another, the rarest first."""
        shift = answers.new_zeros(self.scores)
        rarest = torch.bincount(targets, minlength=self.scores).argsort(stable=True)
        for k in rarest[: min(self.scores - 1, _MOST_SHIFTED_CLASSES)].tolist():
            logs = answers.log() + shift
            lead = logs[:, k] - logs.index_fill(1, torch.tensor(k), -torch.inf).amax(1)
            own = functional.one_hot(torch.tensor(k), self.scores)

            def error_at(amount: float, own: Tensor = own) -> float:
                return error(self.shifted(answers, shift + amount * own), targets)

            shift[k] = find_shift(lead, targets == k, error_at)
        return shift

    def decide(self, answers: Tensor) -> np.ndarray:
        labels: np.ndarray = np.array(self.classes)[answers.argmax(1).numpy()]
        return labels

    def columns(self, answers: Tensor, shift: Tensor) -> dict[str, list[Any]]:
        chosen = self.shifted(answers, shift).argmax(1)
        return {
            "prediction": [self.class_names[k] for k in chosen.tolist()],
            "confidence": answers.gather(1, chosen[:, None])[:, 0].tolist(),
        }

    def uncertainty(self, outputs: Tensor | None, scores: Tensor, temperature: Tensor) -> dict[str, Tensor]:
        figures = {"entropy": _entropy(self.answer(scores, temperature))}
        if outputs is not None:
            own = outputs.softmax(2)
            figures["mutual_information"] = (_entropy(own.mean(0)) - _entropy(own).mean(0)).clamp_min(0)
        return figures

    def nonconformity(self, scores: Tensor, temperature: Tensor, targets: Tensor) -> Tensor:
        return -self.answer(scores, temperature).gather(1, targets[:, None])

    def region(self, scores: Tensor, temperature: Tensor, bound: Tensor) -> Tensor:
        return probable(self.answer(scores, temperature), bound)

    def covers(self, regions: Tensor, targets: Tensor) -> Tensor:
        return regions.gather(1, targets[:, None])

    def region_columns(self, regions: Tensor) -> dict[str, list[Any]]:
        return set_columns(self.class_names, regions)

    def member_rows(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        targets = targets.expand(len(outputs), -1)
        return {"accuracy": self.right(outputs, targets), "nll": self.losses(outputs, targets)}

    def beats_chance(self, member: Mapping[str, Any], targets: Tensor) -> bool:
        shares = torch.bincount(targets) / len(targets)
        # Where one class is rare, a useful member is seldom more often right than the common class is.
        return bool(member["accuracy_interval"][0] > shares.max() or member["nll"] < 0.98 * _entropy(shares))

    def badness(self, answers: Tensor, targets: Tensor) -> Tensor:
        confidence, predicted = answers.max(1)
        return confidence * (predicted != targets)

    def describe_mistake(self, answer: Tensor, target: Tensor) -> tuple[str, str]:
        return self.class_names[target], f"{self.class_names[answer.argmax()]}, {answer.max():.0%}"


def _entropy(probabilities: Tensor) -> Tensor:
    return -probabilities.xlogy(probabilities).sum(-1)
