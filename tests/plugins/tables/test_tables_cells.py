"""Numbers, dates, categories and words, column by column."""

import random
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from ensemblekit import UsageError
from ensemblekit_tables.calendar_features import PARTS, useful_parts
from ensemblekit_tables.categories import Categories, count_categories
from ensemblekit_tables.dates import find_dates, read_dates
from ensemblekit_tables.frames import from_frame
from ensemblekit_tables.numbers import parse_numbers
from ensemblekit_tables.outliers import wild_values
from ensemblekit_tables.words import commonest_terms, count_words, find_terms


def text(*cells):
    return pa.array(cells, pa.large_string())


def seconds(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("-1,234.5", ".", -1234.5),
        ("1 234,5 €", ",", 1234.5),
        ("1\N{NO-BREAK SPACE}234,5", ",", 1234.5),
        ("1'234.5", ".", 1234.5),
        ("₹12,34,567.5", ".", 1234567.5),
        ("(12)", ".", -12),
        ("\N{MINUS SIGN}3", ".", -3),
        ("+3", ".", 3),
        ("7,5%", ",", 0.075),
        ("1e-3", ".", 1e-3),
        ("8.500", ",", 8500),
        ("1,23", ".", np.nan),
        ("2026-01-02", ".", np.nan),
        ("N/A", ".", np.nan),
    ],
)
def test_numbers_as_people_write_them(cell, mark, value):
    np.testing.assert_equal(parse_numbers(text(cell), mark), [value])


@pytest.mark.parametrize("mark", ".,")
def test_a_number_does_not_depend_on_the_cells_beside_it(mark):
    draw = random.Random(0)
    cells = ["".join(draw.choices("0123456789.,-+eE", k=draw.randint(0, 5))) for _ in range(1000)]
    alone = np.concatenate([parse_numbers(text(cell), mark) for cell in cells])
    np.testing.assert_array_equal(parse_numbers(text(*cells), mark), alone)
    assert 200 < np.isfinite(alone).sum() < 800


@pytest.mark.parametrize(
    ("cell", "parts"),
    [
        ("2024-03-15", (2024, 3, 15)),
        ("2024/3/5", (2024, 3, 5)),
        ("15.03.2024", (2024, 3, 15)),
        ("15. 3. 2024", (2024, 3, 15)),
        ("3/15/24", (2024, 3, 15)),
        ("15-Mar-99", (1999, 3, 15)),
        ("March 5th, 2024", (2024, 3, 5)),
        ("Sept. 5, 2024", (2024, 9, 5)),
        ("Tuesday, 5 March 2024", (2024, 3, 5)),
        ("2024-03", (2024, 3, 1)),
        ("Mar 2024", (2024, 3, 1)),
        ("2024-03-15T14:30:05.5", (2024, 3, 15, 14, 30, 5, 500_000)),
        ("2024-03-15T14:30:00Z", (2024, 3, 15, 14, 30)),
        ("2024-03-15 14:30:00-05:00", (2024, 3, 15, 19, 30)),
        ("Fri, 15 Mar 2024 14:30:00 +0100", (2024, 3, 15, 13, 30)),
        ("3/15/2024 2:30 PM", (2024, 3, 15, 14, 30)),
        ("3/15/2024 12:05 am", (2024, 3, 15, 0, 5)),
        ("14:30", (1970, 1, 1, 14, 30)),
    ],
)
def test_dates_in_their_usual_spellings(cell, parts):
    for beside in ("", "31 January 2020"):
        table = from_frame({"when": [cell, beside]}, "t")
        assert read_dates(table, "when", None)[0] == seconds(*parts)


@pytest.mark.parametrize("cell", ["1.2.10", "1-2-3", "30/02/2024", "2024-13-01", "marble 5 2024", "25:61", "Monday"])
def test_what_only_looks_like_a_date_is_none(cell):
    assert find_dates(text(cell)) is None


def test_an_ambiguous_date_needs_its_order():
    table = from_frame({"when": ["1/1/2024", "1/2/2024"]}, "t")
    with pytest.raises(UsageError, match=r"row 2 has '1/2/2024', whose day and month are ambiguous.*data\.day_first"):
        read_dates(table, "when", None)
    assert read_dates(table, "when", True)[1] == seconds(2024, 2, 1)
    assert read_dates(table, "when", False)[1] == seconds(2024, 1, 2)


def test_the_parts_of_a_date():
    moment = np.array([seconds(2024, 3, 15, 14, 30), np.nan])
    found = {name: part(moment) for name, part in PARTS.items()}
    assert [found[name][0] for name in ("hour", "weekday", "day of month", "day of year")] == [14.5, 4, 15, 75]
    assert all(np.isnan(values[1]) for values in found.values())
    assert useful_parts(seconds(2024, 1, 1) + 86_400 * np.arange(30.0)) == ["seconds", "weekday"]


def test_spellings_of_one_category_are_counted_together():
    names, counts = count_categories(text("no", "Yes", " yes", "YES", "1.0", "1", "Zu\u0308rich", "Zürich", None))
    assert dict(zip(names, counts, strict=True)) == {"Yes": 3, "1.0": 2, "Zürich": 2, "": 1, "no": 1}


def test_a_category_is_found_as_a_frame_would_spell_it():
    known = Categories(["NA", "01", "2.50", "TRUE", "12345678901234567"], ".")
    assert known.places(pa.array([None, 2.5, 7.0])).tolist() == [0, 2, -1]
    assert known.places(pa.array([1, 12345678901234567, 12345678901234568])).tolist() == [1, 4, -1]
    assert known.places(pa.array([True, False])).tolist() == [3, -1]
    assert Categories(["", "a"], ".").places(text("N/A", "A", "b")).tolist() == [0, 1, -1]
    assert Categories(["1.1", "1.10", "NA", "None"], ".").places(text("1.10", "None")).tolist() == [1, 3]


def test_words_and_pairs_of_words():
    column = text(*["Not good, not good!"] * 3, "good", None, "很好")
    terms = commonest_terms(column, 3)
    assert terms == ["good", "good not", "not"]
    assert count_words(column).tolist() == [4, 4, 4, 1, 0, 2]
    assert find_terms(column, terms)[:, 2:].T.tolist() == [[1, 1, 1], [1, 0, 0], [0, 0, 0], [0, 0, 0]]


def test_a_mistyped_value_is_wild_and_a_heavy_tail_is_not():
    draw = np.random.default_rng(0)
    for _ in range(20):
        assert not wild_values(draw.lognormal(0, 2, 1000)).any()
        assert not wild_values(draw.lognormal(0, 1, 1000) * (draw.random(1000) < 0.05)).any()
    values = draw.normal(50, 10, 1000)
    values[[3, 8]] = 5000, -999
    assert np.flatnonzero(wild_values(values)).tolist() == [3, 8]
