import lightgbm
import numpy as np
import pytest
import torch

from ensemblekit_tables.forest import Forest
from ensemblekit_tables.lightgbm_models import join_trees, read_trees
from ensemblekit_tables.target_statistics import TargetStatistics


@pytest.mark.parametrize(("objective", "outputs"), [("regression", 1), ("binary", 1), ("multiclass", 3)])
def test_a_forest_gives_lightgbms_scores(objective, outputs):
    x = np.random.default_rng(0).normal(size=(500, 4)).round(1).astype(np.float32)
    y = np.digitize(x[:, 0] * x[:, 1], [-0.2, 0.2] if outputs == 3 else [0])
    options = {"objective": objective, "num_class": outputs, "verbosity": -1, "min_data_in_leaf": 3, "num_threads": 1}
    booster = lightgbm.train(options, lightgbm.Dataset(x, y), 20)
    trees, forest = read_trees(booster.model_to_string()), Forest(outputs)
    forest.plant(join_trees([trees[output::outputs] for output in range(outputs)]))

    on_thresholds = np.random.default_rng(1).choice(np.concatenate([tree.threshold for tree in trees]), (300, 4))
    on_thresholds[np.abs(on_thresholds) < 1e-30] = 0  # LightGBM takes these for 0.
    rows = np.concatenate([x, on_thresholds.astype(np.float32)])
    wanted = booster.predict(rows, raw_score=True).reshape(len(rows), outputs)
    for run in (forest, forest.descend):
        np.testing.assert_allclose(run(torch.from_numpy(rows)), wanted, atol=1e-5)


def test_a_model_that_could_not_split_gives_the_mean():
    booster = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(np.zeros((30, 1)), np.arange(30.0)), 3)
    forest = Forest(1)
    forest.plant(join_trees([read_trees(booster.model_to_string())]))
    assert forest(torch.ones(2, 1)).tolist() == forest.descend(torch.ones(2, 1)).tolist() == [[14.5], [14.5]]


def test_a_rows_own_target_does_not_show_in_its_categorys_mean():
    random = torch.Generator().manual_seed(0)
    codes, noise = torch.randint(1, 501, (2000, 1), generator=random), torch.randn(2000, 1, generator=random)
    statistics = TargetStatistics([(0, 1, 500)], 1)

    def correlation(inputs, targets):
        return torch.corrcoef(torch.stack([inputs[:, 1], targets[:, 0]]))[0, 1]

    assert abs(correlation(statistics.fit_transform(codes / 500, noise, torch.ones(2000), random), noise)) < 0.1
    assert correlation(statistics(codes / 500), noise) > 0.4
    signal = (codes % 2).float()
    assert correlation(statistics.fit_transform(codes / 500, signal, torch.ones(2000), random), signal) > 0.8
