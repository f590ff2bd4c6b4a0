"""The built-in data sources, as recipes name them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from ensemblekit.components.base import component
from ensemblekit.components.kinds import DataSource
from ensemblekit.errors import UsageError
from ensemblekit.task import DataInfo, Task

if TYPE_CHECKING:
    from ensemblekit.data.dataset import Dataset
    from ensemblekit.recipe.schema import Train


@component
class Arrays(DataSource):
    """An .npz file with x_train and y_train, and optionally x_val, y_val, x_test, y_test and class_names.

    Rows are vectors (N, features) or images, (N, H, W) or (N, H, W, C).

    task: by default regression if the targets have fractions, and classification otherwise.
    """

    name = "arrays"

    path: Path
    task: Literal["classification", "regression"] | None = None

    @classmethod
    def reads(cls, path: Path) -> bool:
        return path.suffix.lower() == ".npz"

    def build(self, train: Train) -> Dataset:
        from ensemblekit.data.arrays import dataset_from_arrays, read_npz

        arrays = read_npz(self.path)
        try:
            return dataset_from_arrays(arrays, self.task)
        except UsageError as error:
            raise UsageError(f"{self.path}: {error}") from None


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

    def describe(self, train: Train) -> DataInfo:
        return DataInfo(task=Task(classes=tuple(range(self.classes))), input_shape=self.input_shape)

    def build(self, train: Train) -> Dataset:
        from ensemblekit.data.arrays import dataset_from_arrays
        from ensemblekit.data.downloads import download_arrays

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


SOURCES = (FashionMnistMini, Mnist, FashionMnist, Cifar10, Cifar100, Arrays)
