import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image

import ensemblekit
from ensemblekit import Train, UsageError
from ensemblekit.builtin.sources import ImageFolder
from ensemblekit.contracts.train import Augment
from ensemblekit.data.augmentation import apply_zooms, draw_zooms
from ensemblekit.data.pictures import picture_form, picture_planes, read_picture
from helpers import pictures, same, tables, weights

GREY = np.add.outer(np.arange(16) * 12, np.arange(24) * 2).astype(np.uint8)


def write_photos(folder, names=("cat", "猫", "train"), rows=45):
    images, labels = pictures(rows, len(names), (6, 6, 3))
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((30 + number % 3,) * 2).save(
            folder / names[label] / f"{number}.{['JPG', 'png'][number % 2]}"
        )
    return folder


def sideways():
    image = Image.fromarray(GREY).transpose(Image.Transpose.ROTATE_90)
    exif = image.getexif()
    exif[274] = 6
    return image, {"exif": exif, "quality": 100}


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        ("grey.png", Image.fromarray(GREY), {}),
        ("palette.gif", Image.fromarray(GREY).convert("P"), {}),
        ("opaque.png", Image.fromarray(GREY).convert("RGBA"), {}),
        ("print.jpg", Image.fromarray(GREY).convert("CMYK"), {"quality": 100}),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), {}),
        ("deep.tiff", Image.fromarray(GREY.astype(np.uint16) * 257), {}),
        ("phone.jpg", *sideways()),
    ],
)
def test_every_way_of_saving_a_picture_reads_the_same(tmp_path, name, image, options):
    image.save(tmp_path / name, **options)
    np.testing.assert_allclose(read_picture(tmp_path / name, (16, 24, 3)), np.dstack([GREY] * 3).astype(int), atol=2)


def test_what_is_transparent_is_white():
    assert read_picture(Image.new("RGBA", (4, 4), (9, 9, 9, 0)), (4, 4, 1)).min() == 255


def test_a_folder_trains_the_same_from_memory_and_from_disk_and_predicts_as_it_was_tested(tmp_path):
    photos = write_photos(tmp_path / "photos")
    for stray in (".DS_Store", "cat/._0.JPG", "cat/Thumbs.db", "LICENSE.txt"):
        (photos / stray).write_text("stray")
    recipe = tables(train={"image_size": 12, "batch_size": 8, "augment": {"flip": True, "zoom": 0.8}})
    held = ensemblekit.run(recipe, data=photos, out=tmp_path / "held")
    streamed = ensemblekit.run(recipe, data=photos, overrides={"data.memory_gb": 0}, out=tmp_path / "streamed")
    assert held.ensemble.classes == ["cat", "train", "猫"]
    assert same(weights(held.ensemble), weights(streamed.ensemble))
    assert ensemblekit.evaluate(held.folder)["nll"] == pytest.approx(held.metrics["test"]["nll"])
    assert ensemblekit.evaluate(held.folder, data=photos)["rows"] == 9
    assert set(ensemblekit.load(held.folder).predict(sorted(photos.glob("猫/*")))) == {"猫"}


def test_parts_are_taken_as_they_are_with_classes_matched_by_name(tmp_path):
    write_photos(tmp_path / "Train", ("a", "b", "é"), 9)
    write_photos(tmp_path / "valid", ("a", "b"), 4)
    write_photos(tmp_path / "test", (unicodedata.normalize("NFD", "é"),), 2)
    dataset = ImageFolder(path=tmp_path).build(Train())
    assert (len(dataset.train), len(dataset.validation), dataset.test.targets.tolist()) == (9, 4, [2, 2])
    assert dataset.preprocessing.input_shape == (3, 64, 64)


@pytest.mark.parametrize("memory_gb", [0, 1])
def test_a_damaged_image_is_named_before_training(tmp_path, memory_gb):
    victim = write_photos(tmp_path) / "cat/3.png"
    victim.write_bytes(victim.read_bytes()[:200])
    with pytest.raises(UsageError, match=r"3\.png cannot be read"):
        ImageFolder(path=tmp_path, memory_gb=memory_gb).build(Train())


def test_layouts_that_would_be_misread_are_refused(tmp_path):
    with pytest.raises(UsageError, match="needs a folder of images for each class"):
        ImageFolder(path=write_photos(tmp_path / "flat") / "cat").build(Train())
    with pytest.raises(UsageError, match="no train/ with a folder per class"):
        ImageFolder(path=write_photos(tmp_path / "unlabelled", ("train", "test"))).build(Train())
    for part in ("train", "holdout"):
        write_photos(tmp_path / "extra" / part, rows=3)
    with pytest.raises(UsageError, match="holdout/ beside train/"):
        ImageFolder(path=tmp_path / "extra").build(Train())


def test_zooms_stay_inside_the_image_and_keep_their_least_area():
    zooms = draw_zooms(Augment(zoom=0.25), 500, torch.Generator().manual_seed(0))
    assert zooms.abs().sum(2).max() <= 1 + 1e-6
    assert 0.25 <= zooms[..., :2].det().min() < 0.3
    images = torch.rand(1, 3, 5, 7)
    torch.testing.assert_close(apply_zooms(images, torch.eye(2, 3)[None]), images)


@pytest.mark.parametrize("ending", ["png", "tiff", "jpg", "webp"])
def test_a_turned_picture_reports_its_upright_sides(ending, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (12, 8)).save(path := tmp_path / f"turned.{ending}", exif=exif)
    assert picture_form(path)[0] == picture_planes(path, grey=False).shape[1:] == (12, 8)
