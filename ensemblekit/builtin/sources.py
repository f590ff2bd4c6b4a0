"""The built-in data sources, as recipes name them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from ensemblekit import DataInfo, DataSource, NonNegative, TaskKind, component

if TYPE_CHECKING:
    from ensemblekit import Dataset, Train


@component
class Arrays(DataSource):
    """An .npz file with x_train and y_train, and optionally x_val, y_val, x_test, y_test, class_names, groups, weights.

    Rows are vectors (N, features) or images, (N, H, W) or (N, H, W, C). Several inputs are x_train.NAME and so on.

    task: by default regression if the targets have fractions, multilabel if they are several columns of 0 and 1, and
        classification otherwise. "variance" is regression with a predicted variance.
    """

    name = "arrays"

    path: Path
    task: TaskKind | None = None

    @classmethod
    def reads(cls, path: Path) -> bool:
        return path.suffix.lower() == ".npz"

    def build(self, train: Train) -> Dataset:
        from ensemblekit import dataset_from_npz

        return dataset_from_npz(self.path, self.task)


@component
class ImageFolder(DataSource):
    """A folder of images for each class, directly or under train/, val/ and test/.

    Images are scaled to train.image_size. Without that they keep their size if all share one of up to 256 pixels, and
    become 64x64 otherwise.

    memory_gb: a set that needs more than this, once scaled, is read from disk in each epoch.
    """

    name = "image_folder"

    path: Path
    memory_gb: NonNegative = 4.0

    @classmethod
    def reads(cls, path: Path) -> bool:
        return path.is_dir()

    def build(self, train: Train) -> Dataset:
        from ensemblekit import dataset_from_folder

        return dataset_from_folder(self.path, train.image_size, self.memory_gb * 1e9)


@component
class FashionMnistMini(DataSource):
    """The first 10,000 training and 2,000 test images of Fashion-MNIST. It ships in the package."""

    name = "fashion_mnist_mini"

    def build(self, train: Train) -> Dataset:
        return Arrays(path=Path(__file__).parent / "shipped" / "fashion_mnist_mini.npz").build(train)


@component
class _Download(DataSource):
    torchvision_name: ClassVar[str]
    input_shape: ClassVar[tuple[int, int, int]]
    classes: ClassVar[int] = 10

    root: Path | None = None

    def describe(self) -> DataInfo:
        from ensemblekit import Multiclass

        return DataInfo(task=Multiclass(classes=tuple(range(self.classes))), input_shape=self.input_shape)

    def build(self, train: Train) -> Dataset:
        from ensemblekit import dataset_from_arrays
        from ensemblekit.builtin.downloads import download_arrays

        return dataset_from_arrays(download_arrays(self.torchvision_name, self.root), "classification")


@component
class Mnist(_Download):
    """Handwritten digits, by LeCun, Cortes and Burges. Downloaded to `root`, by default the user's cache."""

    name = "mnist"
    torchvision_name = "MNIST"
    input_shape = (1, 28, 28)


@component
class FashionMnist(_Download):
    """Clothes, by Xiao, Rasul and Vollgraf. Downloaded to `root`, by default the user's cache."""

    name = "fashion_mnist"
    torchvision_name = "FashionMNIST"
    input_shape = (1, 28, 28)


@component
class Cifar10(_Download):
    """Small photos of 10 classes, by Krizhevsky. Downloaded to `root`, by default the user's cache."""

    name = "cifar10"
    torchvision_name = "CIFAR10"
    input_shape = (3, 32, 32)


@component
class Cifar100(_Download):
    """Small photos of 100 classes, by Krizhevsky. Downloaded to `root`, by default the user's cache."""

    name = "cifar100"
    torchvision_name = "CIFAR100"
    input_shape = (3, 32, 32)
    classes = 100


SOURCES = (FashionMnistMini, Mnist, FashionMnist, Cifar10, Cifar100, Arrays, ImageFolder)
