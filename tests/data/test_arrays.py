import struct
import urllib.error

import numpy as np
import pytest
import torch
import torchvision

from ensemblekit import Train, UsageError, dataset_from_arrays
from ensemblekit.builtin.sources import Arrays, Cifar100, FashionMnistMini, Mnist
from ensemblekit.contracts.train import Augment
from ensemblekit.data.augmentation import apply_changes, draw_changes
from ensemblekit.data.splitting import split
from helpers import picture_arrays, pictures, tables, trained

X, Y = pictures(60)


def test_the_shipped_sample():
    dataset = FashionMnistMini().build(Train())
    assert (len(dataset.train), len(dataset.test), dataset.preprocessing.input_shape) == (10_000, 2_000, (1, 28, 28))
    assert dataset.train.inputs.dtype == torch.uint8
    assert dataset.task.class_names[9] == "Ankle boot"


def test_a_torchvision_folder_is_read_without_the_network(tmp_path, capsys):
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    for part in ("train", "t10k"):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, *X.shape) + X.tobytes())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, len(Y)) + bytes(Y.tolist()))
    np.testing.assert_array_equal(Mnist(root=tmp_path).build(Train()).test.inputs[..., 0], X)
    assert capsys.readouterr() == ("", "")


def test_no_network_says_what_to_do(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(torchvision.datasets.CIFAR100, "download", offline)
    with pytest.raises(UsageError, match=r"could not be downloaded.*no route.*data.root.*--data FILE.npz"):
        Cifar100(root=tmp_path).build(Train())


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x_train": X}, "y_train is missing"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "y_test is missing"),
        ({"x_train": X, "y_train": Y, "X_test": X, "Y_test": Y}, "Did you mean 'x_test'"),
        ({"x_train": X[:0], "y_train": Y[:0]}, "not empty"),
        ({"x_train": X, "y_train": Y[1:]}, "60 rows, but y_train has 59"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, 1:], "y_test": Y}, "x_test has rows of shape"),
        ({"x_train": np.where(Y[:, None, None] == 2, np.nan, X), "y_train": Y}, "NaN .* first in row 2"),
        ({"x_train": X[:, None], "y_train": Y}, "channels first"),
        ({"x_train": X, "y_train": np.eye(3)[Y][..., None]}, "one label, or one row of them"),
        ({"x_train": X, "y_train": np.arange(60)}, "classes or amounts"),
        ({"x_train": X, "y_train": Y, "class_names": ["a", "b"]}, "class_names has 2 names"),
        ({"x_train": X, "y_train": Y.astype(object)}, "Object arrays"),
        ({"x_train": X, "y_train": Y * 0}, "two classes are needed"),
    ],
)
def test_bad_arrays_name_the_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(UsageError, match=cause):
        split(Arrays(path=tmp_path / "bad.npz").build(Train()), Train())


@pytest.mark.parametrize("keep", [0, 10, 2000])
def test_a_truncated_file_is_named(tmp_path, tiny_npz, keep):
    (tmp_path / "cut.npz").write_bytes(tiny_npz.read_bytes()[:keep])
    with pytest.raises(UsageError, match=r"cut\.npz cannot be read"):
        Arrays(path=tmp_path / "cut.npz").build(Train())


@pytest.mark.parametrize("labels", [["é", "b", "=c"], [-5, 0, 70], [True, False], [1.0, 3.0]])
def test_labels_come_back_as_they_were(labels):
    images, numbers = pictures(classes=len(labels))
    given = np.array(labels)[numbers]
    job, _ = trained(tables(), {"x_train": images, "y_train": given})
    predicted = job.ensemble.predict(images)
    assert predicted.dtype == given.dtype
    assert (predicted == given).mean() > 0.9


def test_class_names_follow_their_labels_past_a_gap():
    task = dataset_from_arrays({"x_train": X, "y_train": Y * 2, "class_names": list("abcde")}).task
    assert (task.classes, task.class_names) == ((0, 2, 4), ("a", "c", "e"))


def test_regression_on_features_and_targets_of_any_scale():
    features = np.random.default_rng(0).normal(size=(400, 2))
    values = 5000 + 300 * features[:, 0] - 100 * features[:, 1]
    inputs = features * [1e-4, 1e4] + [0, 1e6]
    job, _ = trained(tables(train={"epochs": 25}), {"x_train": inputs, "y_train": values[:, None]})
    assert np.abs(job.ensemble.predict(inputs) - values).mean() < 30


def test_the_split_is_stratified_disjoint_and_has_its_own_seed():
    labels = np.repeat([0, 1, 2], [899, 100, 1])
    dataset = dataset_from_arrays({"x_train": np.zeros((1000, 2)), "y_train": labels}, "classification")
    splits = split(dataset, Train())
    parts = (splits.train, splits.validation, splits.test)
    assert sorted(torch.cat([part.index for part in parts]).tolist()) == list(range(1000))
    assert [torch.bincount(part.targets).tolist() for part in parts] == [[647, 72, 1], [72, 8], [180, 20]]
    assert "200 rows are held out" in splits.notes[0]
    assert splits.notes[1] == "Classes with no test row: 2."
    assert not torch.equal(split(dataset, Train(split_seed=1)).test.index, splits.test.index)


def test_folds_test_every_training_row_once():
    dataset = dataset_from_arrays(picture_arrays(100))
    tests = [split(dataset, Train(folds=3, fold=fold)).test for fold in range(3)]
    assert sorted(torch.cat([test.index for test in tests]).tolist()) == list(range(100))
    assert all(set(torch.bincount(test.targets).tolist()) <= {11, 12} for test in tests)


def test_images_are_standardised_per_channel():
    images = pictures(3000, shape=(9, 12, 3))[0] // np.array([1, 2, 8], dtype=np.uint8)
    dataset = dataset_from_arrays({"x_train": images, "y_train": np.arange(3000) % 2})
    dataset.preprocessing.fit(dataset.train)
    wanted = (images - images.mean((0, 1, 2))) / images.std((0, 1, 2))
    np.testing.assert_allclose(dataset.preprocessing(torch.from_numpy(images)), wanted.transpose(0, 3, 1, 2), atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("augment", [Augment(flip=True), Augment(crop=2), Augment(flip=True, crop=3)])
def test_augmentation_equals_a_flip_and_crop_of_each_image(augment, channels):
    images, pad = pictures(60, shape=(5, 7, channels))[0], augment.crop
    changes = draw_changes(augment, len(images), torch.Generator().manual_seed(0))
    assert changes.amax(0).tolist() == [augment.flip, 2 * pad, 2 * pad]
    changed = apply_changes(torch.from_numpy(images), changes, augment)
    for image, (flip, top, left), result in zip(images, changes.tolist(), changed, strict=True):
        padded = np.pad(image[:, ::-1] if flip else image, [(pad, pad), (pad, pad), (0, 0)])
        np.testing.assert_array_equal(result, padded[top : top + 5, left : left + 7])
