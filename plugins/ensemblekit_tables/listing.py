"""How each column is read, in words."""

from collections import defaultdict

from ensemblekit import InputColumn
from ensemblekit_tables.kinds import NUMBERS_ROWS, SELDOM_REPEATS
from ensemblekit_tables.schema import Quantity, Schema

_EXAMPLES = 3
_REMEDIES = {NUMBERS_ROWS: "data.numeric", SELDOM_REPEATS: "data.categorical or data.text"}
_ORDERS = {None: "", True: " with the day first", False: " with the month first"}


def list_columns(schema: Schema) -> list[InputColumn]:
    """The difference of two dates is listed as a column of its own."""
    quantities: defaultdict[str, list[Quantity]] = defaultdict(list)
    places: defaultdict[str, list[int]] = defaultdict(list)
    for place, quantity in enumerate(schema.quantities):
        name = quantity.column if quantity.other is None else f"{quantity.column} - {quantity.other}"
        quantities[name].append(quantity)
        places[name].append(place)
    readings = {name: _reading(schema, own) for name, own in quantities.items()}

    place = len(schema.quantities)
    for name, categories in schema.categories.items():
        examples = ", ".join(repr(category[:20]) for category in categories[:_EXAMPLES])
        more = ", ..." if len(categories) > _EXAMPLES else ""
        readings[name] = f"{len(categories):,} categories: {examples}{more}"
        places[name].append(place)
        place += 1
    for name, terms in schema.terms.items():
        places[name] += range(place, place + len(terms))
        place += len(terms)
    readings |= {name: f"left out: it {reason}" for name, reason in schema.left_out.items()}
    return [InputColumn(name, reading, tuple(places[name])) for name, reading in readings.items()]


def notes_on(schema: Schema) -> list[str]:
    notes = []
    for name, reason in schema.left_out.items():
        remedy = f" To use it, add it to {_REMEDIES[reason]}." if reason in _REMEDIES else ""
        notes.append(f"The column {name!r} {reason}, and is left out.{remedy}")
    for name, categories in schema.categories.items():
        if len(categories) > schema.one_hot[name]:
            notes.append(
                f"The column {name!r} has {len(categories):,} categories. The {schema.one_hot[name]} commonest are "
                "one-hot; lightgbm tells all apart, table_mlp up to 10,000, and other learners get the rest by rank."
            )
    return notes


def _reading(schema: Schema, quantities: list[Quantity]) -> str:
    first = quantities[0]
    if first.part == "words":
        return f"free text: its length, and {len(schema.terms[first.column]):,} words and pairs of words"
    if first.part == "value":
        reading = "numbers"
    elif first.other is not None:
        reading = "the time between two dates"
    else:
        parts = ", ".join(quantity.part for quantity in quantities)
        reading = f"dates{_ORDERS[schema.day_first[first.column]]}: {parts}"
    return f"{reading}; some are missing" if first.incomplete else reading
