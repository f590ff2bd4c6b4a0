"""The tables [train] and [speed] of a recipe."""

import math
from typing import Annotated, Literal

from ensemblekit.contracts.component import Count, Index, NonNegative, Positive, Range, Share, component
from ensemblekit.contracts.controller import Controller
from ensemblekit.contracts.loss import Loss
from ensemblekit.contracts.metric import Metric
from ensemblekit.contracts.optimizers import Adam, Optimizer
from ensemblekit.contracts.schedules import Cosine, Schedule

Keep = Literal["last", "best", "best_per_member"]


@component
class Augment:
    """Random changes to training images.

    flip: mirror half of them, left to right.
    crop: pad by this many black pixels and cut the original size from a random place.
    zoom: cut a random part, of at least this share of the area, and scale it up to the whole size.
    views: under a frozen trunk, its outputs are kept for this many versions of each image, of which the first is
        unchanged, and each epoch draws one of them. With 0 the trunk runs on new versions in every epoch.
    """

    flip: bool = False
    crop: Annotated[int, Range(at_least=0, at_most=1024)] = 0
    zoom: Annotated[float, Range(above=0, at_most=1)] = 1.0
    views: Annotated[int, Range(at_least=0, at_most=100)] = 4

    @property
    def versions(self) -> float:
        """How many an image can have."""
        return math.inf if self.crop or self.zoom < 1 else 1 + self.flip


@component
class Train:
    """How to train. Stages and phases take from here whatever they do not state themselves.

    enough_rows: fewer training rows than this get more `epochs`, by the square root of the ratio. It is 10,000 if
        neither it nor `epochs` is stated.
    loss: the members' loss; by default the usual one for the kind of target.
    metric: what picks epochs, mixtures of members and decision thresholds. By default epochs go by accuracy where there
        are classes, and all else by the loss.
    class_weights: how much a row of each class counts: by name, in the classes' order, or so that classes count alike.
    clip: the largest norm of each member's gradient.
    keep: the weights that a stage ends with: the last epoch's, or the best epoch's on held-out rows.
    patience: end a stage after so many epochs that were not its best. The best is then kept.
    controllers: join every stage that trains members.
    image_size: scale images to squares of this side. By default a pretrained learner's own size, or else the data's.
    validation: the share of training rows that is held out, unless the data has its own.
    test: the share of rows held out for the final figures, if the data has no test part.
    rows: use only this many of the training rows, validation included.
    folds: divide the training rows into this many parts, and test on part `fold`.
    split_seed: seeds the split, so that runs of different seeds share one.
    split_copies: let equal rows fall on both sides of a split, since they are separate observations.
    calibrate: fit a temperature on the held-out rows.
    precision: "auto" is bfloat16 on a GPU that has it, and float32 elsewhere.
    """

    epochs: Count = 10
    enough_rows: Index = 0
    batch_size: Count = 128
    optimizer: Optimizer = Adam()
    schedule: Schedule = Cosine()
    loss: Loss | None = None
    metric: Metric | None = None
    class_weights: Literal["balanced"] | dict[str, NonNegative] | tuple[NonNegative, ...] | None = None
    clip: Positive | None = None
    keep: Keep = "last"
    patience: Count | None = None
    controllers: tuple[Controller, ...] = ()
    image_size: Annotated[int, Range(at_least=1, at_most=4096)] | None = None
    augment: Augment = Augment()
    validation: Share = 0.1
    test: Share = 0.2
    rows: Annotated[int, Range(at_least=2)] | None = None
    folds: Annotated[int, Range(at_least=2)] | None = None
    fold: Index = 0
    split_seed: Index = 0
    split_copies: bool = False
    calibrate: bool = True
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    def __attrs_post_init__(self) -> None:
        if self.fold >= (self.folds or 1):
            raise ValueError(f"fold is {self.fold}, so folds must be at least {self.fold + 1}")


@component
class Speed:
    """What changes a run's time, and its result by rounding at most. A resumed run may have other values.

    These keys may also be written under [train].

    stack: run members of one architecture as one network where that is faster.
    compile: train each member through torch.compile, in place of stacking. That needs a C++ compiler and half a minute
        or more. Stages that read features or the inputs' gradients run as they would without it.
    replay: on CUDA, record a step of stacked members once and replay it. It has not yet been tried on a real GPU.
    workers: processes that read a caller's Dataset. By default one for each core if it is slow to read, on Linux.
    checkpoint_seconds: the longest time between checkpoints.
    """

    stack: bool = True
    compile: bool = False
    replay: bool = False
    workers: Index | None = None
    checkpoint_seconds: NonNegative = 60.0
