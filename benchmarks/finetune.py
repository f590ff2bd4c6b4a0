"""`finetune_resnet18` over five folds of a photo folder, beside one frozen backbone under logistic regression.

    python benchmarks/finetune.py PHOTOS

The baseline picks its penalty by cross-validation on each fold's training photos.
"""

import statistics
from pathlib import Path

import click
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import ensemblekit
from ensemblekit import tensors_of
from ensemblekit.data.splitting import split
from ensemblekit.recipe.loading import load_recipe
from timing import print_table

FOLDS = 5


@click.command(help=__doc__)
@click.argument("photos", type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), default="runs/finetune")
def main(photos: Path, out: Path) -> None:
    comparison = ensemblekit.compare(["finetune_resnet18"], seeds=1, folds=FOLDS, data=photos, out=out)
    tuned = [fold[0]["accuracy"] for fold in comparison.entries[0].runs]

    recipe = load_recipe("finetune_resnet18", ensemblekit.discover(), data=photos)
    dataset, (learner,) = recipe.data.build(recipe.train), recipe.learner
    member = learner.build(dataset.preprocessing.input_shape, 1).eval()
    learner.start(member)
    member.classifier = torch.nn.Identity()
    with torch.no_grad():
        batches = [tensors_of(batch)[0] for batch in dataset.train.in_order(16)]
        features = torch.cat([member(batch.permute(0, 3, 1, 2) / 255) for batch in batches])
    frozen = []
    for fold in range(FOLDS):
        splits = split(dataset, ensemblekit.evolve(recipe.train, folds=FOLDS, fold=fold, validation=0))
        head = GridSearchCV(LogisticRegression(max_iter=2000), {"C": [0.01, 0.1, 1, 10, 100]})
        head.fit(features[splits.train.index].numpy(), splits.train.targets.numpy())
        frozen.append(head.score(features[splits.test.index].numpy(), splits.test.targets.numpy()))

    named = {"finetune_resnet18": tuned, "frozen backbone, logistic regression": frozen}
    rows = [[name, *(f"{100 * a:.1f}" for a in [*own, statistics.fmean(own)])] for name, own in named.items()]
    print_table(["accuracy, %", *(f"fold {fold}" for fold in range(FOLDS)), "mean"], rows)


if __name__ == "__main__":
    main()
