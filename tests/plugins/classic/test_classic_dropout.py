import pytest
import torch
from torch import nn

import ensemblekit
from ensemblekit import UsageError
from ensemblekit_classic.masks import thin_copies
from helpers import make_job, pictures, tables


class Branching(nn.Module):
    """One dropout layer is called twice: before two layers at once, and before a layer that runs twice."""

    def __init__(self):
        super().__init__()
        self.left, self.right, self.beside, self.twice = (nn.Linear(400, 400) for _ in range(4))
        self.dropout = nn.Dropout(0.25)

    def forward(self, inputs, mask=None):
        dropped = self.dropout(inputs) if mask is None else inputs * mask
        hidden = self.left(dropped) * self.right(dropped) + self.beside(inputs)
        return self.twice(self.dropout(self.twice(hidden)))


@torch.no_grad()
def test_each_member_is_the_network_under_a_mask_of_its_own():
    torch.manual_seed(0)
    network, inputs = Branching().eval(), torch.randn(3, 400)
    members = [Branching().eval() for _ in range(3)]
    members[0].load_state_dict(network.state_dict())
    thin_copies(members, inputs)
    kept = torch.stack([member.left.weight.any(0) for member in members])
    for member, own in zip(members, kept, strict=True):
        torch.testing.assert_close(member(inputs), network(inputs, own / 0.75))
    assert kept.float().mean(1).tolist() == pytest.approx([0.75] * 3, abs=0.07)
    assert len(kept.unique(dim=0)) == 3


def test_a_learner_without_dropout_is_refused_before_training():
    with pytest.raises(UsageError, match="stage 'draw masks': the learner has no dropout"):
        make_job(tables("mc_dropout"))


def test_a_callers_module_is_thinned_without_validation_rows():
    def learner():
        return nn.Sequential(nn.Flatten(), nn.Dropout(0.3), nn.Linear(64, 3))

    images, labels = pictures()
    ensemble = ensemblekit.fit(learner, images, labels, method="mc_dropout", epochs=1, validation=0)
    assert ensemble.uncertainty(images)["mutual_information"].min() > 0
