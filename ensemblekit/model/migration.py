"""Reading the files of format version 1."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ensemblekit.model.files import prefixed, under

# Names within an ensemble, or within one that is a member of another.
_OWN = re.compile(r"((?:members\.\d+\.ensemble\.)*)(.*)", re.DOTALL)
_GONE = re.compile(r"target_offset|target_scale|preprocessing\.(parts\..*|gain|offset)")


def migrate_description(description: Mapping[str, Any], tensors: Mapping[str, Tensor], at: str = "") -> dict[str, Any]:
    """`at` begins the names of this ensemble's tensors."""
    if description["task"]["classes"]:
        task = {"kind": "classification", **description["task"]}
    else:
        scaling = {key: [tensors[f"{at}target_{key}"].item()] for key in ("offset", "scale")}
        task = {"kind": "regression", **scaling}

    learners = []
    for number, table in enumerate(description["learners"]):
        if table["name"] == "ensemble":
            inner = migrate_description(table["ensemble"], tensors, f"{at}members.{number}.ensemble.")
            table = {"name": "ensemble", "ensemble": inner}
        elif table["name"] == "module":
            types = {"": "int64" if table["whole_numbers"] else "float32"}
            kept = {"name": "module", "weights": table["weights"], "regression": table["regression"]}
            table = kept | {"place": number, "types": types, "exclusive": not table["regression"]}
        learners.append(table)

    preprocessing = description["preprocessing"]
    if preprocessing["kind"] == "as_given":
        settings = dict(preprocessing["settings"])
        settings["dtype"] = "int64" if settings.pop("tokens") else "float32"
        preprocessing = {"kind": "as_given", "settings": settings}
    return {**description, "task": task, "learners": learners, "preprocessing": preprocessing, "families": None}


def migrate_weights(tensors: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`wanted` is the state dict of a new ensemble of that description."""
    weights = {name: tensor for name, tensor in wanted.items() if name.endswith("decision_shift")}
    for old, tensor in tensors.items():
        found = _OWN.fullmatch(old)
        assert found is not None
        name = found[1].replace("members.", "models.") + _renamed(found[2])
        if name in wanted or not _GONE.fullmatch(found[2]):
            weights[name] = tensor
    return weights


def migrate_checkpoint(
    state: dict[str, Any], tensors: Mapping[str, Tensor], wanted: Mapping[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    within = dict(state["within"])
    if "kept" in within:
        faults = {_renamed(name): fault for name, fault in within["kept"]["faults"].items()}
        within["kept"] = within["kept"] | {"faults": faults}
    stage = {re.sub(r"^kept/members\.", "kept/models.", name): own for name, own in under("stage", tensors).items()}
    weights = migrate_weights(under("model", tensors), wanted)
    return state | {"within": within}, prefixed("model", weights) | prefixed("stage", stage)


def migrate_recipe(tables: Mapping[str, Any]) -> dict[str, Any]:
    """A run of version 1 goes on with its encoding of a table, and its split, which lets copies fall on both sides."""
    learners = [{"name": "module"} if table["name"] == "module" else table for table in tables["learner"]]
    data = tables["data"] | ({"encoder": "plain"} if tables["data"]["name"] == "table" else {})
    return {**tables, "data": data, "learner": learners, "train": {**tables["train"], "split_copies": True}}


def _renamed(name: str) -> str:
    return re.sub(r"^members\.", "models.", name)
