import sys

import numpy as np
import pytest
import timm
import torch
import torchvision

import ensemblekit
from ensemblekit import UsageError
from ensemblekit.recipe.loading import load_recipe
from helpers import CATALOG, make_job, picture_arrays, tables

LEARNERS = {
    "timm": {"name": "timm", "model": "test_resnet.r160_in1k", "pretrained": True},
    "torchvision": {"name": "torchvision", "model": "shufflenet_v2_x0_5", "pretrained": True},
}


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the downloads, and lists the models that it handed out."""
    fetched = []

    def serving(make, key):
        def model(*arguments, **options):
            if not options.pop(key, None):
                return make(*arguments, **options)
            options.pop("progress", None)
            torch.manual_seed(0)
            fetched.append(make(*arguments, **options))
            return fetched[-1]

        return model

    monkeypatch.setattr(timm, "create_model", serving(timm.create_model, "pretrained"))
    monkeypatch.setattr(torchvision.models, "get_model", serving(torchvision.models.get_model, "weights"))
    return fetched


@pytest.mark.parametrize("library", LEARNERS)
def test_fine_tuning_moves_only_the_last_layers_and_loads_with_no_download(library, hub, tiny_npz, tmp_path):
    result = ensemblekit.run(
        tables(learner=LEARNERS[library], train={"image_size": 32, "epochs": 1}), data=tiny_npz, out=tmp_path
    )
    assert [record["stage"] for record in result.history] == ["classifier", "classifier", "stage 1"]
    original, member = hub[0].state_dict(), result.ensemble.members[0]
    moved = {name for name, value in member.backbone.state_dict().items() if not torch.equal(value, original[name])}
    names = [name for name, _ in member.backbone.named_parameters()]
    assert names[-1] in moved
    assert moved <= set(names[round(0.75 * len(names)) :])

    hub.clear()
    images = picture_arrays()["x_test"]
    np.testing.assert_array_equal(
        ensemblekit.load(tmp_path).predict_proba(images), result.ensemble.predict_proba(images)
    )
    assert not hub

    seen = []
    member.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    result.ensemble.predict(np.full((1, 8, 8), 255, np.uint8))
    torch.testing.assert_close(seen[0], ((1 - member.mean) / member.deviation).expand(1, 3, 32, 32))


@pytest.mark.parametrize(("library", "size"), [("timm", 160), ("torchvision", 224)])
def test_the_image_size_is_the_learners_own(library, size):
    assert load_recipe(tables(learner=LEARNERS[library]), CATALOG).train.image_size == size


def test_a_recipe_cannot_point_timm_at_a_hub_or_folder():
    with pytest.raises(UsageError, match="timm has no model"):
        load_recipe(tables(learner=LEARNERS["timm"] | {"model": "local-dir:models"}), CATALOG)


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(UsageError, match=r'-m pip install "ensemblekit\[timm\]"'):
        load_recipe(tables(learner=LEARNERS["timm"]), CATALOG)


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_vision_transformer_of_a_fixed_size_takes_images_of_another(library, hub, monkeypatch):
    def tiny(patch_size, image_size=224, num_classes=1000, **_):
        return torchvision.models.VisionTransformer(image_size, patch_size, 1, 1, 8, 8, num_classes=num_classes)

    monkeypatch.setattr(torchvision.models.vision_transformer, "_vision_transformer", tiny)
    learner = {"name": library, "model": "test_vit.r160_in1k" if library == "timm" else "vit_b_16", "pretrained": True}
    ensemble = make_job(tables(learner=learner, train={"image_size": 32})).ensemble
    assert ensemble.predict_proba(picture_arrays()["x_test"][:2]).shape == (2, 3)
    original, loaded = hub[0].state_dict(), ensemble.members[0].backbone.state_dict()
    assert all(torch.equal(own, original[name]) for name, own in loaded.items() if "pos_embedding" not in name)
