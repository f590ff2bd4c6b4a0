"""The labels of all parts, from their target columns or as they were given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ensemblekit import Given, Labels, encode_labels
from ensemblekit_tables.parts import Part
from ensemblekit_tables.preprocessing import TablePreprocessing
from ensemblekit_tables.targets import label_type, read_labels, refuse_total_row


def name_of(y: Any) -> str | None:
    return None if getattr(y, "name", None) in (None, "") else str(y.name)


def encode_parts(
    parts: Mapping[str, Part], names: Sequence[str], preprocessing: TablePreprocessing, given: Given
) -> Labels:
    """The first part that holds its own target decides whether that is numbers or text."""
    holding = [part for part in parts.values() if part.y is None]
    types = {}
    for name in names if holding else ():
        table, numbers = holding[0].table, holding[0].numbers.get(name)
        types[name] = label_type(table.columns[name], numbers, preprocessing.mark_of(table) or ".", given.task)
    found: dict[str, Any] = {}
    for part_name, part in parts.items():
        if part.y is not None:
            found["y" if part_name == "train" else f"the {part_name} labels"] = part.y
            continue
        mark = preprocessing.mark_of(part.table)
        columns = {
            name: read_labels(part.table, name, kind, mark, part.numbers.get(name)) for name, kind in types.items()
        }
        for name, values in columns.items():
            refuse_total_row(part.table, name, values)
        target = "target" if part_name == "train" else f"{part_name} target"
        found[f"the {target} {', '.join(map(repr, names))}"] = columns if len(columns) > 1 else columns[names[0]]
    return encode_labels(found, given.task)
