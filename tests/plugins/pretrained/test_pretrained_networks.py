"""Wherever an encoder is cut, trunk and member together give what the transformers library does."""

import json
import shutil

import pytest
import timm
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import nn

from ensemblekit import UsageError
from ensemblekit_pretrained.architecture import TEXT_FAMILIES
from ensemblekit_pretrained.encoder_learners import ImageEncoder, TextEncoder
from ensemblekit_pretrained.texts import Texts


def without_head(learner, shape):
    trunk, member = learner.trunk.build(shape), learner.build(None, 2)
    learner.trunk.start(trunk)
    learner.start(member)
    member.head = nn.Identity()
    return nn.Sequential(trunk, member).eval()


@pytest.mark.parametrize("blocks", [0, 1, 2, 3])
@pytest.mark.parametrize("side", [32, 20])
@pytest.mark.parametrize("family", ["dinov2", "vit", "resnet"])
def test_image_features_are_the_librarys(encoders, family, side, blocks):
    folder, reference = encoders[family]
    pixels = torch.rand(3, 3, side, side, generator=torch.Generator().manual_seed(0))
    mean, deviation = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.3, 0.4]])[..., None, None]
    options = {"interpolate_pos_encoding": True} if family == "vit" else {}
    outputs = reference((pixels - mean) / deviation, **options)
    wanted = outputs.pooler_output.flatten(1) if family == "resnet" else outputs.last_hidden_state[:, 0]
    found = without_head(ImageEncoder(model=str(folder), blocks=blocks), (3, side, side))(pixels)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_timms_resnet_gives_timms_features(tmp_path):
    torch.manual_seed(0)
    reference, pixels = timm.create_model("resnet18", num_classes=0, zero_init_last=False), torch.rand(4, 3, 40, 40)
    reference(pixels)
    save_file(reference.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    found = without_head(ImageEncoder(model=str(tmp_path), blocks=3), (3, 40, 40))(pixels)
    torch.testing.assert_close(found, reference.eval()(4 * pixels - 2), atol=1e-4, rtol=1e-4)


def test_adapters_start_as_the_encoder_and_add_their_product_to_its_weights(encoders):
    options, pixels = {"model": str(encoders["dinov2"][0]), "blocks": 2}, torch.rand(3, 3, 16, 16)
    whole, adapted = (without_head(ImageEncoder(**options, rank=rank), (3, 16, 16)) for rank in (None, 2))
    torch.testing.assert_close(adapted(pixels), whole(pixels))
    trained = [name for name, own in adapted[1].named_parameters() if own.requires_grad]
    assert len(trained) == 2 * 6 * 2
    with torch.no_grad():
        for name in (name.removesuffix(".up.weight") for name in trained if name.endswith(".up.weight")):
            adapter = adapted[1].get_submodule(name)
            whole[1].get_submodule(name).weight += adapter.up.weight.normal_() @ adapter.down.weight
    torch.testing.assert_close(adapted(pixels), whole(pixels), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("blocks", [0, 2, 3])
@pytest.mark.parametrize("family", TEXT_FAMILIES)
def test_text_features_are_the_librarys(encoders, family, blocks):
    folder, reference = encoders[family]
    ids = torch.tensor([[2, 4, 6, 3, -1, -1, -1, -1], [2, 3, -1, -1, -1, -1, -1, -1], [2, 10, 11, 8, 5, 3, -1, -1]])
    wanted = torch.cat([reference(row[row >= 0][None]).last_hidden_state.mean(1) for row in ids])
    found = without_head(TextEncoder(model=str(folder), blocks=blocks), (8,))(ids.int())
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_texts_of_unlike_length_give_the_librarys_features(encoders, monkeypatch):
    monkeypatch.setattr("ensemblekit_pretrained.blocks._SHORT", 2)
    folder, reference = encoders["bert"]
    lengths = torch.tensor([3, 8, 2, 4, 5, 2])
    ids = torch.randint(2, 12, (6, 8), generator=torch.Generator().manual_seed(0))
    ids = ids.where(torch.arange(8) < lengths[:, None], -1)
    wanted = torch.cat([reference(row[row >= 0][None]).last_hidden_state.mean(1) for row in ids])
    found = without_head(TextEncoder(model=str(folder), blocks=1), (8,))(ids.int())
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_the_stored_tokenizer_gives_the_models_own_ids(encoders):
    shipped = Tokenizer.from_file(str(encoders["bert"][0] / "tokenizer.json"))
    shipped.enable_padding(length=6)
    shipped.enable_truncation(6)
    stored = Tokenizer.from_str(Texts("text", shipped.to_str(), 9, {}).settings()["tokenizer"])
    assert [len(stored.encode("word " * count).ids) for count in (1, 20)] == [3, 9]


@pytest.mark.parametrize("blocks", [0, 1, 2])
def test_a_text_encoder_ends_before_the_blocks_that_are_left_out(encoders, blocks):
    folder, reference = encoders["bert"]
    ids = torch.tensor([[2, 4, 6, 3], [2, 10, 11, 3]])
    wanted = reference(ids, output_hidden_states=True).hidden_states[-2].mean(1)
    found = without_head(TextEncoder(model=str(folder), blocks=blocks, left_out=1), (4,))(ids.int())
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
