import random

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import ensemblekit
from ensemblekit import Needs, UsageError
from ensemblekit_endc import ChainLearner, RotatedAdam, SharedChainsLearner
from ensemblekit_endc.shared import SharedKernelGroup
from helpers import Ways

DIGITS = load_digits()
IMAGES, LABELS = (DIGITS.images * 15).astype(np.uint8), DIGITS.target
JOINT = {"name": "endc", "joint_epochs": 8, "joint_optimizer": {"name": "rotated_adam", "every": 10}}


def one_by_one(model, layers, images):
    """The same weights in ordinary layers."""
    first = nn.Conv2d(images.shape[1], model.channels, 3, padding=1)
    nn.utils.vector_to_parameters(model.first.detach(), first.parameters())
    planes, outputs = nn.functional.max_pool2d(nn.functional.leaky_relu(first(images), model.leak), 2), []
    for weights in model.chains.detach():
        chain = ChainLearner(layers=layers).build(tuple(planes.shape[1:]), 2)
        nn.utils.vector_to_parameters(weights, chain.parameters())
        chain.leak = model.leak
        outputs.append(chain(planes))
    return torch.stack(outputs)


@pytest.mark.parametrize("seed", range(12))
def test_the_model_is_its_chains_one_by_one_and_the_kernel_gives_its_gradients(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    shape = (draw.choice([1, 3]), draw.choice([2, 9, 16]), draw.choice([3, 12]))
    rest = draw.choices(["conv 2", "mix 1", "mix 3", "depthwise", "pool", "mean_pool"], k=draw.randint(0, 4))
    layers = (draw.choice(["conv 1", "mix 2"]), *rest, *["linear 3"] * draw.randint(0, 1), "linear")
    model = SharedChainsLearner(channels=draw.randint(1, 5), layers=layers, members=3).build(shape, 2)
    model.leak = draw.choice([0.0, 0.2])
    model.chains.data += 0.1 * torch.randn_like(model.chains)
    images, upstream = torch.randn(11, *shape), torch.randn(3, 11, 2)

    torch.testing.assert_close(model(images), one_by_one(model, layers, images))
    plain, fused = (
        (outputs, *torch.autograd.grad(outputs, [model.first, model.chains], upstream))
        for outputs in (model(images), SharedKernelGroup([model]).forward(images[None]))
    )
    torch.testing.assert_close(fused, plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("needs", [{"input_gradients": True}, {"device": torch.device("cuda")}])
def test_the_kernel_is_offered_only_where_it_serves(needs):
    model, cpu = SharedChainsLearner().build((1, 8, 8), 1), {"device": torch.device("cpu")}
    assert isinstance(model.make_group([model], Needs(**cpu)), SharedKernelGroup)
    assert model.make_group([model], Needs(**cpu | needs)) is None


def test_endc_trains_them_in_the_kernel_under_an_optimizer_that_is_not_elementwise():
    model = ensemblekit.fit("shared_chains", IMAGES, LABELS, method=JOINT, epochs=2, observer=(ways := Ways()))
    assert ways.seen == ["chains together with fast convolutions on cpu"] * 2
    assert (len(model.models), model.coding.members) == (1, 10)
    assert model.metrics["validation"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("learner", "method", "message"),
    [
        ({"name": "shared_chains", "layers": ["pool", "linear"]}, "endc", "must begin with"),
        (["shared_chains", "chain"], "endc", "no other learner"),
        ("shared_chains", {"name": "endc", "patience": 2}, "patience"),
        ("mlp", JOINT | {"joint_epochs": 1}, "covariances"),
    ],
)
def test_mistakes_are_refused(learner, method, message):
    with pytest.raises(UsageError, match=message):
        ensemblekit.fit(learner, np.tile(IMAGES[:40], (1, 3, 3)), LABELS[:40], method=method, epochs=1)


def descend(stepper_of, steps):
    """The loss after so many steps on noisy least squares, whose inputs are strongly correlated."""
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(8, 8)).Q * torch.logspace(0, -2, 8)[:, None]
    truth, weights = torch.randn(2, 8), torch.zeros(2, 8, requires_grad=True)
    stepper = stepper_of([{"params": [weights], "lr": 0.01}])
    for _ in range(steps):
        errors = torch.randn(64, 8) @ mixing @ (weights - truth).T + 0.001 * torch.randn(64, 2)
        (weights.grad,) = torch.autograd.grad(errors.square().mean(), weights)
        stepper.step()
    return weights.detach(), (mixing @ (weights - truth).T).square().sum().item()


def test_until_its_first_basis_it_is_adamw():
    ours, _ = descend(RotatedAdam(weight_decay=0.1, every=50).build, 30)
    theirs, _ = descend(lambda groups: torch.optim.AdamW(groups, betas=(0.9, 0.995), weight_decay=0.1), 30)
    torch.testing.assert_close(ours, theirs)


def test_the_basis_pays_where_gradients_are_correlated():
    rotated, plain = (descend(RotatedAdam(every=every).build, 800)[1] for every in (20, 1000))
    assert rotated < plain / 10
