"""Every shipped component keeps the contract that outsiders' components are held to."""

import copy
import itertools
import random
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn

import ensemblekit
import example_plugin
from ensemblekit import (
    Aggregator,
    Controller,
    Decomposition,
    Diversity,
    EditStage,
    Learner,
    Method,
    Phase,
    Stage,
    TaskLoss,
    UsageError,
    component,
)
from ensemblekit.builtin.learners.architectures import Mlp
from ensemblekit.contracts.kinds import KINDS
from ensemblekit.model.storage import load_ensemble, save_ensemble
from ensemblekit.testing import check_component
from helpers import CATALOG, Ways, make_job, picture_arrays, tables, train_job, trained, weights

# These need a download or the user's files, or cost too much here. Each has its own tests.
ELSEWHERE = {"mnist", "fashion_mnist", "cifar10", "cifar100", "arrays", "image_folder", "table", "in_memory"}
ELSEWHERE |= {"run", "module", "combine", "resnet18", "resnet50", "roc", "precision_recall", "residuals"}
ELSEWHERE |= {"image_encoder", "text_encoder", "photos", "texts"}
OPTIONS = {
    "torchvision": {"model": "shufflenet_v2_x0_5"},
    **{name: {"learner": Mlp(hidden=(4,)), "members": 2} for name in ("rank_one", "narrow", "multi_input")},
    "timm": {"model": "test_resnet"},
    **{name: {"width": 2} for name in ("vgg16", "resnet8", "resnet20", "resnet32")},
    **{name: {"members": 2} for name in ("snapshot", "fast_geometric", "checkpoint", "gradient_boosting")},
}
SHIPPED = {
    f"{kind.kind} {name}": cls
    for kind in KINDS
    for name, _, cls in CATALOG.of(kind).claims()
    if cls.kind == kind.kind and name not in ELSEWHERE
}


def overrides_for(cls):
    if cls.name == "auto_ensemble":
        return {"train.epochs": 8}
    if cls.name == "neural_forest":
        return {"learner": "soft_tree"}
    if cls.kind == "learner":
        return {"method.members": 1, "train.checkpoint_seconds": 60}
    if cls.kind == "figure" and cls.__module__.startswith("ensemblekit_fdl"):
        return {"method": "fdl", "learner": "one_conv"}
    return {}


@pytest.mark.parametrize("cls", SHIPPED.values(), ids=SHIPPED)
def test_a_shipped_component(cls):
    check_component(cls(**OPTIONS.get(cls.name, {})), overrides_for(cls), CATALOG)


@component
class Unseeded(Diversity):
    """Draws from a stream that the engine does not seed."""

    name = "unseeded"

    def build(self):
        return lambda step: random.random() * step.outputs.square().mean()


@component
class Detached(Diversity):
    """Has no gradient."""

    name = "detached"

    def build(self):
        return lambda step: step.outputs.detach().mean()


@component
class Leaky(Aggregator):
    """Is learned, and sends gradient to the members."""

    name = "leaky"
    learned = True

    def build(self, coding):
        class Weighted(nn.Linear):
            def forward(self, outputs):
                return super().forward(outputs.mean(0))

        return Weighted(coding.width, coding.task.scores)


@component
class Forgetful(Learner):
    """Keeps a weight that is not saved."""

    name = "forgetful"

    def build(self, input_shape, outputs):
        module, hidden = nn.Sequential(nn.Flatten(), nn.Linear(64, outputs)), torch.randn(outputs)
        module.register_forward_hook(lambda _, __, scores: scores + hidden)
        return module


@pytest.mark.parametrize(
    ("faulty", "fault"),
    [
        (Unseeded(), "stopped and resumed"),
        (Detached(), "sends no gradient"),
        (Leaky(), "must send no gradient"),
        (Forgetful(), "saved model"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_broken_contract_is_caught(faulty, fault):
    with pytest.raises(AssertionError, match=fault):
        check_component(faulty, {"seed": 1})


READ_FEATURES = ("cka", "feature_difference")
FAMILIES = [
    {"name": "mlp", "hidden": [4]},
    {"name": "one_conv", "filters": 2},
    {"name": "resnet8", "width": 1},
    "chain",
]


@pytest.mark.parametrize("decomposition", list(CATALOG.of(Decomposition)))
@pytest.mark.parametrize("learner", FAMILIES, ids=["mlp", "convolution", "residual", "chain"])
def test_any_combination_trains_saves_and_loads_or_is_refused_before_training(learner, decomposition, tmp_path):
    """All run in the loop. Each aggregator and each diversity loss also runs stacked, to the same answers."""
    arrays, outcomes = picture_arrays(112, shape=(4, 4)), []
    recipe = tables("custom", learner, {"epochs": 1, "validation": 0.9, "optimizer": {"name": "sgd", "lr": 0.01}})
    aggregators, diversities = list(CATALOG.of(Aggregator)), list(CATALOG.of(Diversity))
    also_stacked = set(zip(aggregators, itertools.cycle(diversities)))
    for aggregator, diversity in itertools.product(aggregators, diversities):
        recipe |= {"decomposition": decomposition, "aggregator": aggregator, "diversity": [diversity]}
        try:
            job, state = trained(recipe | {"speed": {"stack": False}}, arrays)
        except UsageError as error:
            outcomes.append(str(error))
            continue
        assert not any("too few" in note for note in state.notes)
        save_ensemble(job.ensemble, tmp_path / "model")
        answers = load_ensemble(tmp_path / "model", CATALOG).predict_proba(arrays["x_train"])
        np.testing.assert_array_equal(answers, job.ensemble.predict_proba(arrays["x_train"]))
        np.testing.assert_allclose(answers.sum(1), 1, rtol=1e-5)
        if (aggregator, diversity) in also_stacked:
            stacked = make_job(recipe, arrays, observer=(ways := Ways()))
            train_job(stacked)
            # Chains' own groups give no features.
            assert "one by one" not in ways.seen[0] or (learner == "chain" and diversity in READ_FEATURES)
            ours, theirs = weights(stacked.ensemble.models), weights(job.ensemble.models)
            torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
            assert np.abs(stacked.ensemble.predict_proba(arrays["x_train"]) - answers).mean() < 0.01
        outcomes.append("trained")
    assert all(outcome == "trained" or "needs members" in outcome for outcome in outcomes)
    assert (set(outcomes) == {"trained"}) == (decomposition == "none")


def test_a_notebooks_component_needs_no_package(catalog, tiny_npz, tmp_path):
    catalog.register(Forgetful)
    ensemblekit.run(tables(learner="forgetful"), data=tiny_npz, out=tmp_path, catalog=catalog)
    assert ensemblekit.load(tmp_path, catalog=catalog).learners == (Forgetful(),) * 2
    with pytest.raises(UsageError, match="no learner called 'forgetful'"):
        ensemblekit.load(tmp_path)


@component
class Remembering(Controller):
    """Hands each epoch's weights to a list."""

    name = "remembering"

    def after_epoch(self, figures, state):
        self.kept.append(copy.deepcopy(figures.members[0].state_dict()))
        return []


def collecting(kept_for):
    @component
    class Collecting(Method):
        """Ends with the first member as it was after its first epoch, which it keeps outside the checkpoint."""

        name = "collecting"

        def plan(self, setup):
            kept, controller = kept_for(self), Remembering()
            object.__setattr__(controller, "kept", kept)
            train = Stage(phases=(Phase(objectives=(TaskLoss(),)),), controllers=(controller,))

            def edit(ensemble):
                if kept:
                    ensemble.members[1].load_state_dict(kept[-3:][0])

            return setup.plan(2, [train, EditStage(name="recall", edit=edit)])

    return Collecting()


@pytest.mark.parametrize("where", ["closure", "instance", "class"])
def test_state_outside_the_checkpoint_is_caught(where):
    everywhere = []
    kept_for = {
        "closure": lambda _: [],
        "instance": lambda own: vars(own).setdefault("kept", []),
        "class": lambda _: everywhere,
    }
    with pytest.raises(AssertionError, match="stopped and resumed"):
        check_component(collecting(kept_for[where]))


@pytest.mark.parametrize("cls", example_plugin.COMPONENTS)
def test_state_in_the_checkpoint_passes(cls):
    check_component(cls())


def with_heads(join, container=torch.nn.ModuleList, declared=2):
    class Model(torch.nn.Module):
        def __init__(self, outputs):
            super().__init__()
            self.body, self.heads = torch.nn.Linear(64, 5), container(torch.nn.Linear(5, outputs) for _ in range(2))

        def forward(self, rows):
            return join([head(self.body(rows.flatten(1))) for head in self.heads])

    @component
    class Heads(Learner):
        """Two heads on one body."""

        name = "heads"
        members_per_model = declared

        def build(self, input_shape, outputs):
            return Model(outputs)

    return Heads()


@pytest.mark.parametrize(
    ("learner", "fault"),
    [
        (with_heads(torch.stack, container=list), "plain list"),
        (with_heads(lambda own: torch.cat(own, 1).view(2, *own[0].shape)), "mix rows and members"),
        (with_heads(lambda own: torch.stack(own, 1)), r"shape \(1, 2, 3\), where \(members, rows, outputs\)"),
        (with_heads(torch.stack, declared=1), "members_per_model"),
        (type(with_heads(torch.stack)), r"check_component\(Mine\(\)\)"),
    ],
)
def test_mistakes_in_members_that_share_weights_are_named(learner, fault):
    with pytest.raises(AssertionError, match=fault):
        check_component(learner)


def test_a_method_is_checked_with_its_own_default_learner(catalog):
    learner = with_heads(torch.stack)

    @component
    class OnlyHeads(Method):
        """Takes no other learner."""

        name = "only_heads"
        defaults: ClassVar = {"learner": {"name": "heads"}}

        def plan(self, setup):
            if setup.learners != (learner,):
                raise UsageError("it needs heads")
            return setup.plan(1, [Stage(phases=(Phase(objectives=(TaskLoss(),)),))])

    catalog.register(type(learner))
    check_component(OnlyHeads(), catalog=catalog)


def test_a_property_that_lacks_its_decorator_is_named(catalog):
    @component
    class Plain(Mlp):
        """Forgets it."""

        name = "plain"

        def members_per_model(self):
            return 1

    with pytest.raises(UsageError, match=r"Plain\.members_per_model needs the decorator @property"):
        catalog.register(Plain)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Phase(objectives=(TaskLoss,)), r"TaskLoss\(\)"),
        (lambda: Phase(objectives=TaskLoss()), "objectives must be a tuple"),
        (lambda: Stage(phases=Phase(objectives=(TaskLoss(),))), "phases must be a tuple"),
        (lambda: Stage(phases=(Phase(objectives=(TaskLoss(),)),), controllers=(Remembering,)), r"Remembering\(\)"),
    ],
)
def test_slips_in_a_plans_parts_are_named(make, message):
    with pytest.raises(UsageError, match=message):
        make()
