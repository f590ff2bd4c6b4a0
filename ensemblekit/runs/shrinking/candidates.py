"""The small models that an ensemble could become, each with its answers to held-out rows."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor

from ensemblekit.contracts.aggregator import Aggregator
from ensemblekit.contracts.criterion import Criterion
from ensemblekit.contracts.errors import UsageError
from ensemblekit.engine.held_out import HeldOut
from ensemblekit.engine.job import Job
from ensemblekit.recipe.references import Shrink
from ensemblekit.runs.shrinking.distillation import distil
from ensemblekit.runs.shrinking.one_model import one_model
from ensemblekit.runs.shrinking.trials import Trial, Trials

# A small model's job, and the history of any training.
Made = tuple[Job, list[dict[str, Any]]]


@attrs.frozen(kw_only=True)
class Candidate:
    """models: those that it is made of, or starts from.
    make: makes it from what a trial allows.
    outputs, losses: (k, V, K) and (V,), on the trials' held-out rows. The losses are taken after calibration.
    """

    way: str
    label: str
    models: Sequence[int]
    make: Callable[[Trial], Made]
    outputs: Tensor
    losses: Tensor

    @property
    def loss(self) -> float:
        return self.losses.mean().nan_to_num(math.inf, math.inf).item()


def check_way(job: Job, options: Shrink) -> None:
    """Refuses a way that was asked for or is the only one, if it is not open to this run."""
    way = options.way or (None if job.ensemble.whole_members else "distil")
    if way == "distil" and all(learner.gradient_free for learner in job.ensemble.learners):
        reason = "none of its learners trains by gradients"
    elif way in ("member", "soup") and not job.ensemble.whole_members:
        reason = "only the sum of its members is an answer"
    elif way == "soup" and Trials(job).by_stand_ins:
        reason = "every row was seen by some member, so none could judge or calibrate a soup"
    elif way == "soup" and not _soups(job):
        reason = "no two of its models are networks of one learner"
    else:
        return
    raise UsageError(f"the way {way!r} is not open to this run: {reason}.")


def find_candidates(job: Job, trials: Trials, options: Shrink, aggregator: Aggregator) -> list[Candidate]:
    """Single models, soups and a student. That starts as the best of the others that can train."""
    criterion, learners = HeldOut(job, trials).criterion(), job.ensemble.learners

    def mean_of(models: Sequence[int], trial: Trial) -> Made:
        return one_model(job, sorted({trial.stand_ins[model] for model in models}), aggregator), []

    @functools.cache
    def student(models: Sequence[int], trial: Trial) -> Made:
        small, _ = mean_of(models, trial)
        if trial.has_one_model:  # It is its own teacher.
            return small, []
        name = "student" if trial is trials.whole else f"trial {trials.each.index(trial) + 1} of {len(trials.each)}"
        return small, distil(job, small, trial, options, name)

    def judged(way: str, label: str, models: Sequence[int]) -> Candidate:
        make = functools.partial(student if way == "distil" else mean_of, models)
        outputs = torch.cat([_outputs(make(trial)[0], trial) for trial in trials.each], 1)
        label, losses = f"{label}: {learners[models[0]].label}", _losses(job, outputs, criterion)
        return Candidate(way=way, label=label, models=models, make=make, outputs=outputs, losses=losses)

    found = [judged("member", f"model {model}", (model,)) for model in sorted(set(trials.each[0].stand_ins))]
    if not trials.by_stand_ins:
        found += [judged("soup", f"soup of {len(models)}", models) for models in _soups(job)]
    trainable = [own for own in found if not learners[own.models[0]].gradient_free]
    if not trainable or options.way not in (None, "distil"):
        return found
    start = min(trainable, key=lambda own: own.loss).models
    if learners[start[0]].tuning:  # Pretrained models lie so close together that their mean is the better start.
        start = _of_one_learner(job, start[0])
    label = "student, judged as a member" if trials.each[0].has_one_model else "student"
    return [*found, judged("distil", label, start)]


def _of_one_learner(job: Job, model: int) -> tuple[int, ...]:
    learners = job.ensemble.learners
    return tuple(number for number, learner in enumerate(learners) if learner == learners[model])


def _soups(job: Job) -> list[tuple[int, ...]]:
    networks = [model for model, learner in enumerate(job.ensemble.learners) if not learner.gradient_free]
    return sorted({models for model in networks if len(models := _of_one_learner(job, model)) > 1})


def _outputs(small: Job, trial: Trial) -> Tensor:
    none = small.ensemble.temperature.new_zeros(small.plan.coding.members, 0, small.plan.coding.width)
    return torch.cat([none, *small.ensemble.stream_rows(trial.held_out)], 1).float()


def _losses(job: Job, outputs: Tensor, criterion: Criterion) -> Tensor:
    task, temperature = job.plan.coding.task, torch.ones_like(job.ensemble.temperature)
    if not outputs.shape[1]:
        return outputs.new_zeros(0)
    scores = task.mean(outputs)
    if task.calibrates:
        temperature.fill_(task.fit_temperature(scores, criterion.targets, criterion.weights))
    return criterion.losses(task.translate(task, scores, temperature))
