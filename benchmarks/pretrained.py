"""The recipes `photos` and `text`, beside a frozen encoder under logistic regression and a whole fine-tuned one.

    python benchmarks/pretrained.py photos FOLDER
    python benchmarks/pretrained.py photos FOLDER --folds 5
    python benchmarks/pretrained.py text TABLE

FOLDER has train/ and test/, or with --folds a folder for each class. TABLE is a CSV file with the columns text and
split, and one or several labels. Times are CPU seconds, for reading, training and answering the test rows.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

import ensemblekit
from text_files import read_parts, write_parts
from timing import machine, print_table

IMAGE_MODEL, TEXT_MODEL = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"


class Clock(ensemblekit.Observer):
    """When each run of a comparison starts."""

    def __init__(self) -> None:
        self.starts: list[float] = []

    def run_started(self, name: str) -> None:
        self.starts.append(time.process_time())


@click.group(help=__doc__)
def main() -> None:
    print(machine())


@main.command()
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--seeds", default=3, show_default=True)
@click.option("--folds", type=int)
@click.option("--peer/--no-peer", default=True)
def photos(folder: Path, seeds: int, folds: int | None, peer: bool) -> None:
    with tempfile.TemporaryDirectory() as out:
        rows = ours("photos", folder, {}, seeds, folds, Path(out), "accuracy")
        if peer and not folds:
            files = [sorted((folder / part).glob("*/*")) for part in ("train", "test")]
            labels = [[path.parent.name for path in own] for own in files]
            started = time.process_time()
            encoder = transformers.AutoModel.from_pretrained(IMAGE_MODEL).eval()
            features = [encode_photos(encoder, own) for own in files]
            scores, ended = [logistic(features, labels, 1)], time.process_time()
            # The best of four strengths by the test rows, in the time of one. That can only flatter the peer.
            scores += [logistic(features, labels, strength) for strength in (0.01, 0.1, 10)]
            rows.append(row("frozen, logistic regression", [max(scores)], started, ended))
            ensemble, some = ensemblekit.load(first_run(Path(out))), files[1][:64]
            times = [best_of_two(lambda: ensemble.predict(some)), best_of_two(lambda: encode_photos(encoder, some))]
            print(f"Predicting 64 photos: {times[0]:.2f} s, and {times[1]:.2f} s with one whole encoder.")
    print_table(["", "test accuracy, %", "each run", "seconds"], rows)


@main.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--seeds", default=3, show_default=True)
@click.option("--peer/--no-peer", default=True)
@click.option("--rate", default=1e-4, show_default=True, help="The peer's.")
def text(path: Path, seeds: int, peer: bool, rate: float) -> None:
    train, test, targets = read_parts(path)
    metric = "accuracy" if len(targets) == 1 else "macro_f1"
    with tempfile.TemporaryDirectory() as out:
        data, changes = write_parts(path, Path(out))
        changes |= {"train.metric": metric} if len(targets) > 1 else {}
        rows = ours("text", data, changes, seeds, None, Path(out, "runs"), metric)
    if peer:
        started = time.process_time()
        rows.append(row("one whole encoder, 3 epochs", [fine_tune(train, test, targets, rate)], started))
    print_table(["", f"test {metric}, %", "each run", "seconds"], rows)


def ours(
    recipe: str, data: Path, changes: dict[str, Any], seeds: int, folds: int | None, out: Path, metric: str
) -> list[list[str]]:
    """The runs of a comparison share the trunk's outputs, so the time is the first's."""
    clock, started = Clock(), time.process_time()
    ensemblekit.compare([recipe], data=data, overrides=changes, seeds=seeds, folds=folds, out=out, observer=clock)
    ends = [*clock.starts[1:], time.process_time()]
    figures = [ensemblekit.load(path.parent).metrics["test"] for path in sorted(out.rglob("metrics.json"))]
    rows = [row(f"`{recipe}`", [own[metric] for own in figures], started, ends[0])]
    if metric == "accuracy":
        rows.append(row("its members", [statistics.mean(m[metric] for m in own["members"]) for own in figures]))
    return rows


def first_run(out: Path) -> Path:
    return min(out.rglob("metrics.json")).parent


def row(name: str, scores: Sequence[float], started: float | None = None, ended: float | None = None) -> list[str]:
    spent = "" if started is None else f"{(ended or time.process_time()) - started:.0f}"
    return [name, f"{100 * statistics.mean(scores):.1f}", ", ".join(f"{100 * own:.1f}" for own in scores), spent]


def best_of_two(work: Callable[[], object]) -> float:
    def once() -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    return min(once(), once())


@torch.inference_mode()
def encode_photos(encoder: Any, files: Sequence[Path]) -> np.ndarray:
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    features = []
    for start in range(0, len(files), 4):
        squares = [ImageOps.fit(Image.open(path).convert("RGB"), (224, 224)) for path in files[start : start + 4]]
        pixels = (torch.from_numpy(np.array(squares)) / 255 - mean) / deviation
        features.append(encoder(pixels.permute(0, 3, 1, 2)).last_hidden_state[:, 0].clone())
    return torch.cat(features).numpy()


def logistic(features: Sequence[np.ndarray], labels: Sequence[Sequence[str]], strength: float) -> float:
    model = make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=300))
    return float(model.fit(features[0], labels[0]).score(features[1], labels[1]))


def fine_tune(train: pd.DataFrame, test: pd.DataFrame, targets: list[str], rate: float) -> float:
    """Mean pooling, fused AdamW in one cycle, and batches of 32 texts of like length."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(TEXT_MODEL)
    encoder = transformers.AutoModel.from_pretrained(TEXT_MODEL)
    several, classes = len(targets) > 1, np.unique(train[targets[0]])
    wanted = torch.tensor(train[targets].to_numpy("float32") if several else classes.searchsorted(train[targets[0]]))
    head = torch.nn.Linear(encoder.config.hidden_size, len(targets) if several else len(classes))

    def scores(texts: pd.Series) -> Tensor:
        tokens = tokenizer(list(texts), padding=True, truncation=True, max_length=256, return_tensors="pt")
        mask = tokens["attention_mask"][..., None]
        outputs: Tensor = head((encoder(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1))
        return outputs

    lengths = torch.tensor([len(ids) for ids in tokenizer(list(train["text"]))["input_ids"]])
    epochs = [(lengths + 4 * torch.rand(len(lengths))).argsort().split(32) for _ in range(3)]
    batches = [epoch[place] for epoch in epochs for place in torch.randperm(len(epoch))]
    optimizer = torch.optim.AdamW([{"params": encoder.parameters()}, {"params": head.parameters()}], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [rate, 3e-3], total_steps=len(batches))
    loss = torch.nn.BCEWithLogitsLoss() if several else torch.nn.CrossEntropyLoss()
    encoder.train()
    for batch in batches:
        optimizer.zero_grad()
        loss(scores(train["text"].iloc[batch.numpy()]), wanted[batch]).backward()
        optimizer.step()
        schedule.step()

    encoder.eval()
    with torch.inference_mode():
        found = torch.cat([scores(test["text"].iloc[start : start + 64]) for start in range(0, len(test), 64)])
    if several:
        return max(
            float(f1_score(test[targets], found.sigmoid() > least, average="macro")) for least in (0.2, 0.3, 0.5)
        )
    return float((classes[found.argmax(1)] == test[targets[0]]).mean())


if __name__ == "__main__":
    main()
