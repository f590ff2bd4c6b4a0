"""A small recipe for each method, for the tests that run them on other devices."""

from ensemblekit import Method
from helpers import CATALOG, tables

TRAIN = {"epochs": 3, "batch_size": 40, "validation": 0.5, "augment": {"flip": True, "crop": 1}, "clip": 5}
DROPOUT = {"name": "mlp", "hidden": [8], "dropout": 0.2}
FEW = {"snapshot", "fast_geometric", "checkpoint", "gradient_boosting", "mc_dropout", "deep", "bagging", "fusion"}
METHODS = {
    name: tables({"name": name, "members": 2} if name in FEW else name, DROPOUT, TRAIN)
    for name in CATALOG.of(Method)
    if name != "combine"
} | {
    "auto_ensemble": tables({"name": "auto_ensemble", "members": 2}, DROPOUT, TRAIN | {"epochs": 5}),
    "endc": tables({"name": "endc", "joint_epochs": 1}, {"name": "chain", "depth": 5}, TRAIN),
    "endc with a shared layer": tables(
        {"name": "endc", "joint_epochs": 2, "joint_optimizer": {"name": "rotated_adam", "every": 2}},
        {"name": "shared_chains", "channels": 2},
        TRAIN | {"epochs": 1},
    ),
    "neural_forest": tables("neural_forest", {"name": "soft_tree", "depth": 2}, TRAIN),
    "fdl": tables("fdl", {"name": "one_conv", "filters": 2}, TRAIN),
    "fdl on the paper's schedule": tables({"name": "fdl", "schedule": "paper"}, DROPOUT, TRAIN),
    "diversity": tables("custom", DROPOUT, TRAIN, diversity=["cka", "mutual_learning", "negative_correlation"]),
}

# Those whose steps a GPU replays.
STEADY = TRAIN | {"batch_size": 32, "optimizer": {"name": "sgd", "lr": 0.02, "momentum": 0.9}, "precision": "float32"}
REPLAYED = {
    "deep": tables({"name": "deep", "members": 3}, train=TRAIN | {"batch_size": 32, "class_weights": [1, 2, 3]}),
    "single": tables("single", train=STEADY),
    "bagging": tables({"name": "bagging", "members": 2}, "one_conv", STEADY | {"controllers": ["ema"]}),
    "fusion": tables({"name": "fusion", "members": 2}, train=STEADY | {"optimizer": {"name": "adamw", "lr": 0.01}}),
    "fdl": tables({"name": "fdl", "members": 3, "strength": 30}, "one_conv", STEADY),
    "fdl on the paper's schedule": tables({"name": "fdl", "schedule": "paper"}, "one_conv", STEADY),
}
REPLAYED = {name: recipe | {"speed": {"replay": True}} for name, recipe in REPLAYED.items()}
