"""The built-in data sources, as recipes name them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from ensemblekit.components.base import NonNegative, component
from ensemblekit.components.kinds import DataSource
from ensemblekit.errors import UsageError
from ensemblekit.task import DataInfo, Task

if TYPE_CHECKING:
    from ensemblekit.data.dataset import Dataset
    from ensemblekit.recipe.schema import Train


@component
class Arrays(DataSource):
    """An .npz file with x_train and y_train, and optionally x_val, y_val, x_test, y_test, class_names and groups.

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
        from ensemblekit.data.array_files import read_npz
        from ensemblekit.data.arrays import dataset_from_arrays

        arrays = read_npz(self.path)
        try:
            return dataset_from_arrays(arrays, self.task)
        except UsageError as error:
            raise UsageError(f"{self.path}: {error}") from None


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
        from ensemblekit.data.folders import dataset_from_folder

        return dataset_from_folder(self.path, train.image_size, self.memory_gb * 1e9)


@component
class Table(DataSource):
    """A .csv, .tsv, .txt or .parquet file with a header.

    target: the column to predict.
    task: by default regression if the target has fractions, and classification otherwise.
    categorical: columns that are categories although they look like numbers.
    ignore: columns to leave out.
    group: a column whose rows of one value stay on one side of every split.
    delimiter, decimal: found from the file by default.
    """

    name = "table"

    path: Path
    target: str
    task: Literal["classification", "regression"] | None = None
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    group: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Literal["utf-8", "utf-16", "latin-1"] = "utf-8"

    @classmethod
    def reads(cls, path: Path) -> bool:
        return path.suffix.lower() in (".csv", ".tsv", ".txt", ".parquet")

    def build(self, train: Train) -> Dataset:
        from ensemblekit.data.table_files import Dialect
        from ensemblekit.data.tables import dataset_from_table

        return dataset_from_table(
            self.path,
            Dialect(delimiter=self.delimiter, decimal=self.decimal, encoding=self.encoding),
            target=self.target,
            kind=self.task,
            group=self.group,
            categorical=self.categorical,
            ignore=self.ignore,
        )


@component
class InMemory(DataSource):
    """Stands in a recipe for the data that `fit` or `combine` was given."""

    name = "in_memory"

    def build(self, train: Train) -> Dataset:
        raise UsageError("this run's data came from a Python program; pass --data.")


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


SOURCES = (FashionMnistMini, Mnist, FashionMnist, Cifar10, Cifar100, Arrays, ImageFolder, Table, InMemory)
