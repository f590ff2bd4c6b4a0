"""Diversity losses, as recipes name them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ensemblekit import Coding, Diversity, NonNegative, Positive, component

if TYPE_CHECKING:
    from torch import Tensor

    from ensemblekit import Step


@component
class NegativeCorrelation(Diversity):
    """Rewards each member for the squared distance of its probabilities, or its value, from the members' mean."""

    name = "negative_correlation"

    weight: NonNegative = 0.5

    def refuses(self, coding: Coding) -> str | None:
        return "needs members that answer the same question" if coding.kind == "binary" else None

    def build(self) -> Callable[[Step], Tensor]:
        def loss(step: Step) -> Tensor:
            answers = step.coding.task.expected(step.outputs)
            return -step.mean((answers - answers.mean(0)).square().sum(2))

        return loss


@component
class Cka(Diversity):
    """Linear centred kernel alignment of members' features, averaged over layers and pairs.

    layers: patterns of layer names. By default every convolution, or every linear layer if there is none. A
        convolution's output is first averaged over its pixels.
    """

    name = "cka"

    weight: NonNegative = 0.3
    layers: tuple[str, ...] = ()

    @property
    def taps(self) -> tuple[str, ...]:
        return self.layers

    def build(self) -> Callable[[Step], Tensor]:
        import torch

        from ensemblekit_classic.formulas import mean_alignment

        return lambda step: torch.stack([mean_alignment(layer) for layer in step.features(self.layers)]).mean()


@component
class MutualLearning(Diversity):
    """Each member also learns the others' probabilities, by its mean KL divergence from them.

    temperature: above 1, it softens those probabilities.
    """

    name = "mutual_learning"
    serves = ("logits",)

    temperature: Positive = 1.0

    def refuses(self, coding: Coding) -> str | None:
        return coding.unserved(self.serves) and "needs members that give probabilities of all classes"

    def build(self) -> Callable[[Step], Tensor]:
        from ensemblekit_classic.formulas import divergence_from_others

        return lambda step: self.temperature**2 * step.mean(divergence_from_others(step.outputs / self.temperature))
