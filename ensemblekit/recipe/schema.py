"""The tables of a recipe."""

from typing import Annotated, Literal

from ensemblekit.components.base import Count, Index, NonNegative, Positive, Range, Share, component
from ensemblekit.components.kinds import (
    Aggregator,
    DataSource,
    Decomposition,
    Diversity,
    Learner,
    Loss,
    Method,
    Optimizer,
    Schedule,
)
from ensemblekit.decompositions.components import Whole
from ensemblekit.plan.optimizers import Adam
from ensemblekit.plan.schedules import Cosine

Keep = Literal["last", "best", "best_per_member"]


@component
class Augment:
    """Random changes to training images.

    flip: mirror half of them, left to right.
    crop: pad by this many black pixels and cut the original size from a random place.
    zoom: cut a random part, of at least this share of the area, and scale it up to the whole size.
    """

    flip: bool = False
    crop: Annotated[int, Range(at_least=0, at_most=1024)] = 0
    zoom: Annotated[float, Range(above=0, at_most=1)] = 1.0


@component
class Train:
    """How to train. Stages and phases take from here whatever they do not state themselves.

    loss: the members' loss; cross-entropy by default, and squared error for regression.
    clip: the largest norm of each member's gradient.
    keep: the weights that a stage ends with: the last epoch's, or the best epoch's by validation.
    image_size: scale images to squares of this side. By default a pretrained learner's own size, or else the data's.
    validation: the share of training rows that is held out, unless the data has its own.
    test: the share of rows held out for the final figures, if the data has no test part.
    rows: use only this many of the training rows, validation included.
    folds: divide the training rows into this many parts, and test on part `fold`.
    split_seed: seeds the split, so that runs of different seeds share one.
    calibrate: fit a temperature on the validation rows.
    precision: "auto" is bfloat16 on a GPU that has it, and float32 elsewhere.
    stack: run members of one architecture as one network where that is faster. It changes results by rounding only.
    compile: train each member through torch.compile, in place of stacking. That needs a C++ compiler and half a minute
        or more. Stages that read features or the inputs' gradients run as they would without it.
    checkpoint_seconds: the longest time between checkpoints.
    """

    epochs: Count = 10
    batch_size: Count = 128
    optimizer: Optimizer = Adam()
    schedule: Schedule = Cosine()
    loss: Loss | None = None
    clip: Positive | None = None
    keep: Keep = "last"
    image_size: Annotated[int, Range(at_least=1, at_most=4096)] | None = None
    augment: Augment = Augment()
    validation: Share = 0.1
    test: Share = 0.2
    rows: Annotated[int, Range(at_least=2)] | None = None
    folds: Annotated[int, Range(at_least=2)] | None = None
    fold: Index = 0
    split_seed: Index = 0
    calibrate: bool = True
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    stack: bool = True
    compile: bool = False
    checkpoint_seconds: NonNegative = 60.0

    def __attrs_post_init__(self) -> None:
        if self.fold >= (self.folds or 1):
            raise ValueError(f"fold is {self.fold}, so folds must be at least {self.fold + 1}")


@component
class Recipe:
    """All that decides a run's result."""

    seed: Index = 0
    data: DataSource
    learner: tuple[Learner, ...]
    method: Method
    decomposition: Decomposition = Whole()
    aggregator: Aggregator | None = None
    diversity: tuple[Diversity, ...] = ()
    train: Train = Train()

    def __attrs_post_init__(self) -> None:
        if not self.learner:
            raise ValueError("at least one learner is needed")
