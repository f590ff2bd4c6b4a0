import pytest
import torch

from ensemblekit import Aggregator, Coding, Multiclass
from helpers import CATALOG

CODING = Coding(task=Multiclass(classes=(0, 1, 2, 3)), members=3)
OUTPUTS = 3 * torch.randn(3, 50, 4, generator=torch.Generator().manual_seed(0))


def built(name):
    return CATALOG.of(Aggregator)[name]().build(CODING)


def test_each_against_its_definition():
    probabilities = OUTPUTS.softmax(2)
    torch.testing.assert_close(built("mean_probability")(OUTPUTS).softmax(1), probabilities.mean(0))
    torch.testing.assert_close(built("mean_logit")(OUTPUTS), OUTPUTS.mean(0))
    torch.testing.assert_close(built("largest_score")(OUTPUTS).exp(), probabilities.amax(0))
    torch.testing.assert_close(built("conv1x1")(OUTPUTS), OUTPUTS.mean(0))
    for row, winner in enumerate(built("majority_vote")(OUTPUTS).argmax(1)):
        votes = OUTPUTS[:, row].argmax(1).tolist()
        assert winner == max(range(4), key=lambda k: (votes.count(k), probabilities[:, row, k].mean()))


def test_the_head_is_a_1x1_convolution_over_joined_logits():
    head = built("conv1x1")
    torch.nn.init.normal_(head.weight)
    torch.nn.init.normal_(head.bias)
    joined = torch.cat(list(OUTPUTS), 1)[..., None, None]
    wanted = torch.nn.functional.conv2d(joined, head.weight[..., None, None], head.bias)
    torch.testing.assert_close(head(OUTPUTS), wanted[..., 0, 0])


def test_the_head_sends_no_gradient_to_members():
    head, outputs = built("conv1x1"), OUTPUTS.clone().requires_grad_()
    head(outputs).square().sum().backward()
    assert outputs.grad is None
    assert head.weight.grad.abs().sum() > 0


def test_the_temperature_that_made_the_labels_is_found():
    random = torch.Generator().manual_seed(0)
    scores = 4 * torch.randn(20_000, 5, generator=random)
    targets = torch.multinomial((scores / 2.5).softmax(1), 1, generator=random)[:, 0]
    assert CODING.task.fit_temperature(scores, targets, None) == pytest.approx(2.5, rel=0.03)


def test_rows_that_are_all_right_do_not_give_certainty():
    targets = torch.arange(100) % 2
    scores = torch.eye(2)[targets]
    assert 0.99 < (scores / CODING.task.fit_temperature(scores, targets, None)).softmax(1).max() < 0.999
