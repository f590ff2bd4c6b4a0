"""The trained model."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ensemblekit.components.kinds import Aggregator, Learner
from ensemblekit.data.preprocessing import Preprocessing
from ensemblekit.data.rows import Rows
from ensemblekit.decompositions.decoder import Decoder
from ensemblekit.ensemble.calibration import fit_temperature
from ensemblekit.errors import UsageError
from ensemblekit.members.building import build_member
from ensemblekit.members.choice import choose_group
from ensemblekit.members.group import Needs
from ensemblekit.members.loop import LoopGroup
from ensemblekit.members.memory import built_within
from ensemblekit.members.modes import evaluating
from ensemblekit.members.taps import Taps
from ensemblekit.seeds import derive_seed, seeded
from ensemblekit.task import Coding, Label

_BATCHES_WORTH_SET_UP = 4


class Ensemble(nn.Module):
    """Preprocessing, members, aggregator and classes. The `predict` methods take raw inputs and give NumPy arrays.

    `metrics` holds the figures of the run that trained it, as in metrics.json. Members whose weights would take more
    than `room` bytes are refused.
    """

    temperature: Tensor
    target_offset: Tensor
    target_scale: Tensor

    def __init__(
        self,
        preprocessing: Preprocessing,
        learners: Sequence[Learner],
        aggregator: Aggregator,
        coding: Coding,
        seed: int,
        room: float = math.inf,
    ) -> None:
        super().__init__()
        self.coding = coding
        self.metrics: dict[str, Any] = {}
        self.learners = tuple(learners)
        self.aggregation = aggregator
        self.preprocessing = preprocessing
        self._example: Tensor = preprocessing(preprocessing.example())
        copies = collections.Counter(map(id, learners))
        self.members = nn.ModuleList(
            built_within(room, copies[id(learner)], partial(self.new_member, member, seed))
            for member, learner in enumerate(learners)
        )
        self.decoder = Decoder(coding)
        with seeded(seed, "aggregator"):
            self.aggregator = aggregator.build(coding)
        self.register_buffer("temperature", torch.ones(()))
        self.register_buffer("target_offset", torch.zeros(()))
        self.register_buffer("target_scale", torch.ones(()))
        self.eval()

    @property
    def classes(self) -> list[Label]:
        """The labels that `predict` gives, in the order of `predict_proba`'s columns."""
        return list(self.coding.task.classes)

    @property
    def class_names(self) -> list[str]:
        return list(self.coding.task.class_names)

    @property
    def device(self) -> torch.device:
        return self.temperature.device

    def predict(self, inputs: Any) -> np.ndarray:
        """The most probable class of each row, or its regression value."""
        answers = self._answer_all(inputs)
        return np.array(self.classes)[answers.argmax(1)] if self.classes else answers

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """Probabilities (B, C)."""
        if not self.classes:
            raise UsageError("a regression model gives no probabilities; use predict.")
        return self._answer_all(inputs)

    def predict_members(self, inputs: Any) -> np.ndarray:
        """Every member's raw outputs (N, B, K). Regression values are in the target's units."""
        outputs = self._join(self.stream(inputs))
        return (outputs if self.classes else self.to_target_units(outputs)).cpu().numpy()

    def uncertainty(self, inputs: Any) -> dict[str, np.ndarray]:
        """For each row: in regression the members' `spread`; otherwise the `entropy` of its probabilities, in nats.

        Where members give probabilities there is also `mutual_information`, the part that is their disagreement.
        """
        parts: dict[str, list[Tensor]] = collections.defaultdict(list)
        for outputs in self.stream(inputs):
            for name, figures in self.uncertainty_of(outputs).items():
                parts[name].append(figures)
        return {name: torch.cat(figures).cpu().numpy() for name, figures in parts.items()}

    @torch.no_grad()
    def uncertainty_of(self, outputs: Tensor) -> dict[str, Tensor]:
        if not self.classes:
            return {"spread": self.spread(outputs)}
        figures = {"entropy": _entropy(self.answer(outputs))}
        if self.coding.kind == "logits":
            own = outputs.softmax(2)
            figures["mutual_information"] = (_entropy(own.mean(0)) - _entropy(own).mean(0)).clamp_min(0)
        return figures

    def spread(self, outputs: Tensor) -> Tensor:
        """The standard deviation (B,) of the members' regression values, in the target's units."""
        return outputs[..., 0].std(0, correction=0) * self.target_scale

    def features(self, prepared: Tensor, layers: Sequence[str] = ()) -> dict[str, Tensor]:
        """By name, the outputs (N, B, ...) of the layers that match the patterns; by default of every convolution."""
        members = list(self.members)
        with evaluating(members):
            inputs = self.preprocessing(prepared.to(self.device))[None]
            _, features = LoopGroup(members).forward_tapped(inputs, Taps(members[0], [layers]))
        return {name: torch.stack(list(calls[0])) for name, calls in features.items() if calls}

    def forward(self, prepared: Tensor) -> Tensor:
        """From a prepared batch, such as uint8 images (B, H, W, C), to probabilities (B, C) or values (B,)."""
        return self.answer(LoopGroup(list(self.members)).forward(self.preprocessing(prepared)[None]))

    def answer(self, outputs: Tensor) -> Tensor:
        """From members' outputs (N, B, K) to probabilities (B, C) or values (B,)."""
        scores: Tensor = self.aggregator(outputs)
        return (scores / self.temperature).softmax(1) if self.classes else self.to_target_units(scores[:, 0])

    def stream(self, inputs: Any) -> Iterator[Tensor]:
        """Members' outputs (N, B, K) for raw inputs, a batch at a time."""
        return self._run(self.preprocessing.prepare(inputs, self.batch_size), list(self.members))

    def outputs_on(self, rows: Rows, members: Iterable[int] | None = None) -> Tensor:
        """The outputs (n, R, K) of all members, or of those numbered."""
        chosen = list(self.members) if members is None else [self.members[member] for member in members]
        return self._join(self._run(rows.in_order(self.batch_size), chosen))

    def new_member(self, member: int, *seed: int | str) -> nn.Module:
        """An untrained module for that member's place, on the CPU."""
        return build_member(self.learners[member], self._example, self.coding.width, derive_seed(*seed, member))

    def get_ready(self, rows: Rows) -> None:
        """Standardise inputs and regression targets by the training rows, and fetch any pretrained weights."""
        self.preprocessing.fit(rows)
        if not self.classes:
            offset, scale = target_scaling(rows)
            self.target_offset.fill_(offset)
            self.target_scale.fill_(scale)
        for learner, member in zip(self.learners, self.members, strict=True):
            learner.start(member)

    def training_targets(self, targets: Tensor) -> Tensor:
        """Targets as members learn them, on the ensemble's device."""
        targets = targets.to(self.device)
        return targets if self.classes else (targets - self.target_offset) / self.target_scale

    def to_target_units(self, values: Tensor) -> Tensor:
        return values * self.target_scale + self.target_offset

    def calibrate(self, outputs: Tensor, targets: Tensor) -> None:
        self.temperature.fill_(fit_temperature(self.aggregator(outputs), targets))

    @property
    def float_input_shape(self) -> tuple[int, ...] | None:
        """The shape of a member's input row; None for token ids, whose length may vary."""
        return self.preprocessing.input_shape if self._example.is_floating_point() else None

    @property
    def batch_size(self) -> int:
        # On a CPU, batches that fit the cache run fastest.
        numbers = 400_000 if self.device.type == "cpu" else 10_000_000
        return min(4096, max(4, numbers // math.prod(self.preprocessing.input_shape)))

    def _run(self, batches: Iterable[Tensor], members: Sequence[nn.Module]) -> Iterator[Tensor]:
        batches = iter(batches)
        first = list(itertools.islice(batches, _BATCHES_WORTH_SET_UP))
        shape = self.float_input_shape if len(first) == _BATCHES_WORTH_SET_UP else None
        group = None
        for batch in itertools.chain(first, batches):
            with evaluating(members):
                group = group or choose_group(members, Needs(device=self.device, input_shape=shape))
                outputs = group.forward(self.preprocessing(batch.to(self.device))[None])
            yield outputs

    def _join(self, parts: Iterable[Tensor]) -> Tensor:
        if not (outputs := list(parts)):
            raise UsageError("the input has no rows.")
        return torch.cat(outputs, 1)

    def _answer_all(self, inputs: Any) -> np.ndarray:
        with evaluating([self.aggregator]):
            return self._join(self.answer(outputs).cpu()[None] for outputs in self.stream(inputs))[0].numpy()


def target_scaling(rows: Rows) -> tuple[float, float]:
    deviation, mean = torch.std_mean(rows.targets.double(), correction=0)
    return mean.item(), deviation.item() or 1.0


def _entropy(probabilities: Tensor) -> Tensor:
    return -probabilities.xlogy(probabilities).sum(-1)
