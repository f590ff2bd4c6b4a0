"""Making an ensemble from its learners, and trying each model before it trains."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ensemblekit.contracts.aggregator import Aggregator
from ensemblekit.contracts.coding import Coding
from ensemblekit.contracts.decoder import Decoder
from ensemblekit.contracts.errors import EnsemblekitError, UsageError
from ensemblekit.contracts.inputs import Inputs, move_inputs, run_model, shape_of, take_rows
from ensemblekit.contracts.learner import Learner, Trunk
from ensemblekit.contracts.preprocessing import Preprocessing
from ensemblekit.contracts.rows import Rows
from ensemblekit.contracts.seeds import derive_seed, seeded
from ensemblekit.model.backends.loop import make_contiguous
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.model.memory import built_within
from ensemblekit.model.modes import evaluating
from ensemblekit.model.per_model import PerModel
from ensemblekit.model.pooled import Pooled
from ensemblekit.model.trunks import NO_TRUNK, Pick, Trunks, trunk_name


def build_ensemble(
    preprocessing: Preprocessing,
    learners: Sequence[Learner],
    aggregation: Aggregator,
    coding: Coding,
    seed: int,
    room: float = math.inf,
) -> Ensemble:
    """On the CPU. Models whose weights would take more than `room` bytes are refused."""
    preprocessing.float()
    preprocessed = preprocessing(preprocessing.example())
    kinds = distinct_trunks(learners)
    trunks = Trunks(
        [_build_trunk(trunk, preprocessed, seed, number) for number, trunk in enumerate(kinds)],
        beside=any(learner.trunk is None for learner in learners),
    )
    with torch.no_grad():
        example = trunks.forward(preprocessed)
    copies = Counter(map(id, learners))
    models = [
        built_within(room, copies[id(learner)], partial(_placed_model, learner, example, entry, coding, (seed, number)))
        for number, (learner, entry) in enumerate(zip(learners, entries_of(preprocessing, learners), strict=True))
    ]
    return Ensemble(
        preprocessing=preprocessing,
        trunks=trunks,
        learners=learners,
        models=models,
        aggregation=aggregation,
        aggregator=build_aggregator(aggregation, coding, seed),
        coding=coding,
    )


def build_aggregator(aggregation: Aggregator, coding: Coding, seed: int) -> nn.Module:
    with seeded(seed, "aggregator"):
        pooled = aggregation.fitted and coding.families is not None
        return (Pooled(aggregation, coding) if pooled else aggregation.build(coding)).float()


def drop_models(ensemble: Ensemble, left: int, coding: Coding, seed: int) -> None:
    """Only the first models stay, under a new aggregator. `coding` is theirs."""
    del ensemble.models[left:]
    ensemble.learners, ensemble.coding = ensemble.learners[:left], coding
    ensemble.decoder = Decoder(coding).to(ensemble.device)
    ensemble.aggregator = build_aggregator(ensemble.aggregation, coding, seed).to(ensemble.device)
    ensemble.eval()


def start_ensemble(ensemble: Ensemble, rows: Rows) -> None:
    """Fit the preprocessing to the training rows, and fetch any pretrained weights."""
    ensemble.preprocessing.fit(rows)
    for trunk, module in zip(distinct_trunks(ensemble.learners), ensemble.trunks, strict=True):
        trunk.start(module)
    for learner, model in zip(ensemble.learners, ensemble.models, strict=True):
        learner.start(model)


def fresh_weights(ensemble: Ensemble, model: int, *seed: int | str) -> dict[str, Tensor]:
    """A state dict with which that model could start anew."""
    learner, entry = ensemble.learners[model], entries_of(ensemble.preprocessing, ensemble.learners)[model]
    with torch.no_grad():
        example = move_inputs(ensemble.model_inputs(ensemble.preprocessing.example()), torch.device("cpu"))
    fresh = _placed_model(learner, example, entry, ensemble.coding, (*seed, model))
    learner.start(fresh)
    return fresh.state_dict()


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], resized: Iterable[nn.Module] = ()) -> None:
    """The buffers of the `resized` parts, which are fitted without gradients, take the shapes that are loaded."""
    layers = {layer for part in resized for layer in part.modules()}
    for path, layer in module.named_modules() if layers else ():
        for name, buffer in layer.named_buffers(recurse=False) if layer in layers else ():
            if (saved := weights.get(f"{path}.{name}".lstrip("."))) is not None:
                setattr(layer, name, torch.empty_like(saved, device=buffer.device))
    module.load_state_dict(weights)


def gradient_free_models(ensemble: Ensemble) -> list[nn.Module]:
    """Those of ensembles inside it too."""
    inner = [module for module in ensemble.modules() if isinstance(module, Ensemble)]
    return [
        model for own in inner for learner, model in zip(own.learners, own.models, strict=True) if learner.gradient_free
    ]


def distinct_trunks(learners: Sequence[Learner]) -> list[Trunk]:
    trunks: list[Trunk] = []
    for learner in learners:
        if (trunk := learner.trunk) is not None and trunk not in trunks:
            trunks.append(trunk)
    return trunks


def build_model(learner: Learner, example: Inputs, outputs: int, seed: int) -> nn.Module:
    """`example` is a batch of two rows, as the model takes it, on the CPU."""
    shape, members = shape_of(example), learner.members_per_model
    if isinstance(shape, dict) and not learner.several_inputs:
        raise UsageError(f"the learner {learner.name} takes one input, and the rows have {', '.join(shape)}.")
    with seeded(seed):
        try:
            model = learner.build(shape, outputs)
            if not learner.own_precision:
                model.float()
            with evaluating([model]):
                result = _first_pass(model, example) if learner.preprocessing is None else run_model(model, example)
                _check_outputs(learner, result, 2, outputs)
                if members == 2:  # Two rows cannot tell (members, rows) from (rows, members).
                    _check_outputs(learner, run_model(model, take_rows(example, slice(1))), 1, outputs)
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, EnsemblekitError):
                raise
            raise UsageError(
                f"the learner {learner.name} cannot be made for inputs of shape {shape}: {error}"
            ) from error
    return model


def _check_outputs(learner: Learner, result: object, rows: int, outputs: int) -> None:
    gives, members = f"the learner {learner.name} gives", learner.members_per_model
    if not isinstance(result, Tensor):
        raise UsageError(f"{gives} a {type(result).__name__}, where a tensor is needed.")
    shape = tuple(result.shape)
    if shape == (members, rows, outputs) or (members == 1 and shape == (rows, outputs)):
        return
    if members > 1:
        needed = f"(members, rows, outputs) = {(members, rows, outputs)}"
        raise UsageError(f"{gives} shape {shape}, where {needed} is needed. Join members' outputs with torch.stack.")
    if shape[1:] == (rows, outputs):
        raise UsageError(
            f"{gives} shape {shape} for {rows} rows, where {(rows, outputs)} is needed. If those are {shape[0]} "
            "members, it takes a Learner whose members_per_model says so."
        )
    raise UsageError(f"{gives} shape {shape[1:]} for each row, where ({outputs},) is needed.")


def entries_of(preprocessing: Preprocessing, learners: Sequence[Learner]) -> Sequence[str | None]:
    """For each model, the entry of the models' inputs that is its own; None if all take the whole."""
    if isinstance(preprocessing, PerModel):
        return preprocessing.names
    trunks = distinct_trunks(learners)
    names = [NO_TRUNK if (own := learner.trunk) is None else trunk_name(trunks.index(own)) for learner in learners]
    return names if len(set(names)) > 1 else [None] * len(names)


def _placed_model(
    learner: Learner, example: Any, entry: str | None, coding: Coding, seed: tuple[int | str, ...]
) -> nn.Module:
    model = build_model(learner, example if entry is None else example[entry], coding.width, derive_seed(*seed))
    if entry is not None:
        model.register_forward_pre_hook(Pick(entry), with_kwargs=True, prepend=True)
    return model


def _build_trunk(trunk: Trunk, example: Inputs, seed: int, number: int) -> nn.Module:
    with seeded(seed, "trunk", number):
        return trunk.build(shape_of(example)).float()


def _first_pass(model: nn.Module, example: Inputs) -> object:
    """Leaves the model in channels-last, which convolutions run faster in, unless its code cannot take that."""
    if isinstance(example, dict) or example.dim() != 4:
        return run_model(model, example)
    if any(map(nn.parameter.is_lazy, model.parameters())):
        run_model(model, example.contiguous())
    try:
        return run_model(model.to(memory_format=torch.channels_last), example)
    except RuntimeError:  # Typically `.view` on a convolution's output.
        model.to(memory_format=torch.contiguous_format)
        model.register_forward_pre_hook(make_contiguous)
        return run_model(model, example)
