import pytest
import torch

from ensemblekit import Coding, Multiclass, UsageError
from ensemblekit_endc import ChainLoss

ONE_VS_ALL = ((1, -1, -1), (-1, 1, -1), (-1, -1, 1))
ONE_VS_ONE = ((1, -1, 0), (1, 0, -1), (0, 1, -1))


def build(matrix, **options):
    return ChainLoss(**options).build(Coding(task=Multiclass(classes=range(3)), members=3, matrix=matrix))


def equation_1(values, signs, a, rest_weight):
    own = [(value - a) ** 2 for value, sign in zip(values, signs, strict=True) if sign > 0]
    rest = [value**2 for value, sign in zip(values, signs, strict=True) if sign < 0]
    return sum(own) / len(own) + rest_weight * sum(rest) / len(rest)


@pytest.mark.parametrize(
    ("matrix", "options", "rectified", "rest_weights"),
    [
        (ONE_VS_ALL, {}, True, [2**0.5] * 3),
        (ONE_VS_ALL, {"rest_weight": (1.0, 5.0, 9.0), "target": 7.0}, True, [1, 5, 9]),
        (ONE_VS_ALL, {"rest_weight": 5.0, "last_activation": "none"}, False, [5] * 3),
        (ONE_VS_ONE, {}, False, [1] * 3),
        (ONE_VS_ONE, {"last_activation": "relu"}, True, [1] * 3),
    ],
)
def test_the_loss_is_equation_1_with_a_gradient_through_the_last_relu(matrix, options, rectified, rest_weights):
    torch.manual_seed(0)
    members = torch.tensor([2, 0])
    signs = torch.tensor(matrix).float()[members][:, torch.randint(3, (30,))]
    outputs = (10 * torch.randn(2, 30, 1)).requires_grad_()
    activated = (outputs.relu() if rectified else outputs).detach().requires_grad_()
    a = options.get("target", 20)
    expected = torch.stack(
        [equation_1(activated[i, :, 0], signs[i], a, rest_weights[m]) for i, m in enumerate(members)]
    )

    losses = build(matrix, **options)(outputs, signs, members).mean(1)
    torch.testing.assert_close(losses, expected)
    gradient = torch.autograd.grad(losses.sum(), outputs)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected.sum(), activated))


def test_a_member_learns_nothing_from_a_batch_that_lacks_one_of_its_sides():
    signs = torch.tensor([[1.0, 1.0], [-1.0, 0.0], [1.0, -1.0]])
    outputs = torch.full((3, 2, 1), 2.0, requires_grad=True)
    losses = build(ONE_VS_ALL, rest_weight=5.0)(outputs, signs, torch.arange(3)).mean(1)
    losses.sum().backward()
    assert losses.tolist() == [0, 0, 18**2 + 5 * 2**2]
    assert outputs.grad[..., 0].tolist() == [[0, 0], [0, 0], [-36, 20]]


def test_a_list_of_lambdas_must_have_one_for_each_member():
    with pytest.raises(UsageError, match="2 values for 3 members"):
        build(ONE_VS_ALL, rest_weight=(1.0, 2.0))
