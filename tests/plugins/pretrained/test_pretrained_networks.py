"""Wherever an encoder is cut, trunk and member together give what the transformers library does."""

import json
import shutil

import pytest
import torch
from torch import nn

from ensemblekit import UsageError
from ensemblekit_pretrained.architecture import IMAGE_FAMILIES, TEXT_FAMILIES
from ensemblekit_pretrained.learners import ImageEncoder, TextEncoder


def without_head(learner, shape):
    trunk, member = learner.trunk.build(shape), learner.build(None, 2)
    learner.trunk.start(trunk)
    learner.start(member)
    member.head = nn.Identity()
    return nn.Sequential(trunk, member).eval()


@pytest.mark.parametrize("blocks", [0, 1, 2, 3])
@pytest.mark.parametrize("side", [32, 20])
@pytest.mark.parametrize("family", IMAGE_FAMILIES)
def test_image_features_are_the_librarys(encoders, family, side, blocks):
    folder, reference = encoders[family]
    pixels = torch.rand(3, 3, side, side, generator=torch.Generator().manual_seed(0))
    mean, deviation = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.3, 0.4]])[..., None, None]
    options = {"interpolate_pos_encoding": True} if family == "vit" else {}
    wanted = reference((pixels - mean) / deviation, **options).last_hidden_state[:, 0]
    found = without_head(ImageEncoder(model=str(folder), blocks=blocks), (3, side, side))(pixels)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("blocks", [0, 2, 3])
@pytest.mark.parametrize("family", TEXT_FAMILIES)
def test_text_features_are_the_librarys(encoders, family, blocks):
    folder, reference = encoders[family]
    ids = torch.tensor([[2, 4, 6, 3, -1, -1, -1, -1], [2, 3, -1, -1, -1, -1, -1, -1], [2, 10, 11, 8, 5, 3, -1, -1]])
    wanted = torch.cat([reference(row[row >= 0][None]).last_hidden_state.mean(1) for row in ids])
    found = without_head(TextEncoder(model=str(folder), blocks=blocks), (8,))(ids.int())
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mpnet"}, "of the type 'mpnet'. Allowed here: bert"),
        ({"hidden_act": "relu"}, "hidden_act = 'relu'"),
        ({"intermediate_size": 32}, "unlike its config.json says"),
        ({"num_hidden_layers": 4}, "has no tensor encoder.layer.3"),
    ],
)
def test_a_model_that_would_be_misread_is_refused(encoders, tmp_path, change, message):
    config = shutil.copytree(encoders["bert"][0], tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UsageError, match=message):
        without_head(TextEncoder(model=str(config.parent)), (8,))
