"""Components that put each contract to use, on public names alone. `--plugin` can load this file."""

import torch
from torch import nn

import ensemblekit


class Counting(nn.Sequential):
    rows = 0

    def forward(self, inputs):
        if not torch.compiler.is_exporting():
            Counting.rows += len(inputs)
        return super().forward(inputs)


@ensemblekit.component
class Projection(ensemblekit.Trunk):
    width: int

    def build(self, input_shape):
        return Counting(nn.Flatten(), nn.Linear(torch.Size(input_shape).numel(), self.width), nn.Tanh())


@ensemblekit.component
class OnTrunk(ensemblekit.Learner):
    """A linear head on a frozen random projection."""

    name = "on_trunk"

    width: int = 40

    @property
    def trunk(self):
        return Projection(width=self.width)

    def build(self, input_shape, outputs):
        return nn.Linear(input_shape[0], outputs)


class Neighbours(nn.Module):
    def __init__(self, width, outputs):
        super().__init__()
        self.register_buffer("points", torch.zeros(1, width))
        self.register_buffer("votes", torch.ones(1, outputs))

    def forward(self, inputs):
        distances = (inputs.flatten(1)[:, None] - self.points).square().mean(2)
        return ((-8 * distances).softmax(1) @ self.votes + 0.01).log()


@ensemblekit.component
class Nearest(ensemblekit.Learner):
    """Remembers its training rows, and lets the nearest vote."""

    name = "nearest"
    gradient_free = True

    def build(self, input_shape, outputs):
        return Neighbours(torch.Size(input_shape).numel(), outputs)

    def fit(self, model, data):
        votes = nn.functional.one_hot(data.train.targets, data.task.scores).float()
        model.points = data.train.inputs.flatten(1)
        model.votes = votes if data.train.weights is None else votes * data.train.weights[:, None]


@ensemblekit.component
class EpochMean(ensemblekit.Controller):
    """Ends the stage with the first member's mean weights over its epochs."""

    name = "epoch_mean"

    def after_epoch(self, figures, state):
        state.setdefault("seen", []).append(
            {name: own.clone() for name, own in figures.members[0].state_dict().items()}
        )
        if figures.epoch < figures.epochs:
            return []
        return [
            ensemblekit.Load(
                0, {name: sum(own[name] for own in state["seen"]) / figures.epochs for name in state["seen"][0]}
            )
        ]


COMPONENTS = (OnTrunk, Nearest, EpochMean)
