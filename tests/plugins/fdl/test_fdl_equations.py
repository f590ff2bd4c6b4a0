import itertools

import pytest
import torch

from ensemblekit_fdl.equations import feature_difference, similarity, without_scale


def over_pairs(values, measure):
    return torch.stack([measure(first, second) for first, second in itertools.combinations(values, 2)]).mean()


def random_layers(members):
    random = torch.Generator().manual_seed(members)
    convolutions = [torch.randn(4, 5, 5, 3, generator=random).permute(0, 3, 1, 2) for _ in range(members)]
    linear = [10 * torch.randn(4, 7, generator=random) for _ in range(members)]
    return [[feature.requires_grad_() for feature in layer] for layer in (convolutions, linear)]


def gradients(loss, layers):
    return torch.autograd.grad(loss, [feature for layer in layers for feature in layer])


@pytest.mark.parametrize("members", [2, 3, 4, 7])
def test_feature_difference_against_equations_5_6_and_9(members):
    layers = random_layers(members)

    def of_pair(i, j):
        return sum((layer[i] - layer[j]).square().mean() for layer in layers) / len(layers)

    fast, slow = feature_difference(layers, members), over_pairs(range(members), of_pair)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(gradients(fast, layers), gradients(slow, layers))


def test_the_scale_free_difference_is_the_squared_distance_of_directions():
    features = random_layers(3)[0]

    def direction(feature):
        centred = feature.flatten(1) - feature.flatten(1).mean(0)
        return centred / centred.norm(dim=1, keepdim=True)

    slow = over_pairs(features, lambda first, second: (direction(first) - direction(second)).square().sum(1).mean())
    fast = feature_difference([[without_scale(100**power * own + 5) for power, own in enumerate(features)]], 3)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(gradients(fast, [features]), gradients(slow, [features]))


def test_the_ceiling_keeps_the_value_and_scales_only_the_layers_above_it():
    layers = random_layers(2)
    free, bounded = feature_difference(layers, 2), feature_difference(layers, 2, gain=3.0, ceiling=30.0)
    assert bounded == free
    scales = [3.0] * 2 + [30 / (layers[1][0] - layers[1][1]).square().mean().item()] * 2
    wanted = [scale * gradient for scale, gradient in zip(scales, gradients(free, layers), strict=True)]
    torch.testing.assert_close(list(gradients(bounded, layers)), wanted)


@pytest.mark.parametrize("members", [2, 3, 5])
def test_similarity_against_equation_7(members):
    losses = (5 * torch.rand(members, generator=torch.Generator().manual_seed(0))).requires_grad_()
    slow = over_pairs(losses, lambda first, second: (first - second).square())
    (wanted,) = torch.autograd.grad(slow, losses)
    for ceiling, scale in ((None, 1), (100.0, 1), (0.5, 0.5 / wanted.abs().max())):
        fast = similarity(losses, ceiling)
        torch.testing.assert_close(fast, slow)
        torch.testing.assert_close(torch.autograd.grad(fast, losses)[0], scale * wanted)
