"""Files and frames, from their cells to a dataset."""

import csv
import gzip
import io
from datetime import date, timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from ensemblekit import Given, Train, UsageError
from ensemblekit_tables.drift import ColumnWarning
from ensemblekit_tables.source import TableSource

HEADER = ["id", "region", "spend", "stamp", "churn"]


def customers(count=300):
    random = np.random.default_rng(0)
    for number in range(count):
        region, spend = ["NA", "None", "Zürich, CH"][number % 3], round(random.uniform(0, 4000), 2)
        churns = (spend > 2000) != (region == "NA")
        yield [
            f"c{number}",
            region,
            "" if number % 50 == 7 else spend,
            1_700_000_000_000 + 7 * number,
            "yes" if churns else "no",
        ]


def text(rows=None, delimiter=",", number=str, **options):
    rows = [HEADER, *customers()] if rows is None else rows
    csv.writer(out := io.StringIO(), delimiter=delimiter, **{"lineterminator": "\n", **options}).writerows(
        [number(cell) if isinstance(cell, float) else cell for cell in row] for row in rows
    )
    return out.getvalue()


def read(tmp_path, content, name="table.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return TableSource(path=tmp_path / name, **{"target": "churn", **options}).build(Train())


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


VARIANTS = {
    "semicolons and decimal commas": text(delimiter=";", number=german),
    "tabs": text(delimiter="\t"),
    "byte-order mark and CRLF": text(lineterminator="\r\n").encode("utf-8-sig"),
    "mixed line ends": text().replace("\nc9,", "\r\nc9,"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "currency": text(number=lambda number: f"${number:,.2f}"),
    "a title": "Customers in 2026\n\n" + text(),
    "a padded title": "Customers;;;;\n;;;;\n" + text(delimiter=";"),
    "blank rows": text().replace("\nc9,", "\n\n,,,,\nc9,") + ",,,,\n\n",
    "a trailing delimiter": text().replace("\n", ",\n"),
    "a row of units": text().replace("\nc0,", "\n,,EUR,ms,\nc0,"),
    "separate accents": text().replace("ü", "u\u0308"),
    "N/A": text().replace(",,", ",N/A,"),
    "columns in another order": text([row[::-1] for row in [HEADER, *customers()]]),
    "Excel's hint": "sep=;\r\n" + text(delimiter=";", number=german, lineterminator="\r\n"),
    "old Mac line ends": text(lineterminator="\r"),
    "the header twice": text().replace("\nc9,", f"\n{','.join(HEADER)}\nc9,"),
    "a footer": text() + "\nSource: the shop\n",
    "a cell of two lines": text().replace("\nc9,", '\n"c\n9",'),
    "an index": text([["", *HEADER], *([n, *row] for n, row in enumerate(customers()))]),
}


def prepared(dataset, raw=None):
    batches = dataset.train.in_order(1000) if raw is None else dataset.preprocessing.prepare(raw, 1000)
    return torch.cat(list(batches))


def assert_same(found, wanted):
    torch.testing.assert_close(found, wanted, equal_nan=True, rtol=0, atol=0)


def readings(dataset):
    return {column.name: column.reading for column in dataset.preprocessing.named_columns()}


def from_frame(frame, **options):
    return TableSource(**{"target": "churn", **options}).build_from(Given(x=frame), Train())


def with_churn(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(churn=np.resize(["yes", "no"], len(frame)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_spreadsheets_save_it_reads_as_the_clean_one(tmp_path, variant):
    clean, saved = read(tmp_path, text()), read(tmp_path, VARIANTS[variant], "table [1].csv")
    assert readings(saved) == readings(clean)
    assert_same(prepared(saved), prepared(clean))
    assert torch.equal(saved.train.targets, clean.train.targets)


def test_excels_windows_csv_with_a_euro_sign(tmp_path):
    content = ("sep=;\r\n" + text(delimiter=";", number=lambda number: f"{german(number)} €")).encode("cp1252")
    assert_same(prepared(read(tmp_path, content, encoding="cp1252")), prepared(read(tmp_path, text())))
    with pytest.raises(UsageError, match=r"is not utf-8 text.*data\.encoding.*cp1252"):
        read(tmp_path, content)


def test_other_formats_and_frames_read_as_the_csv(tmp_path):
    clean = read(tmp_path, text())
    frame = pd.read_csv(tmp_path / "table.csv", keep_default_na=False, na_values=[""])
    (folder := tmp_path / "churn=7").mkdir()
    frame.set_axis(np.arange(300)[::-1] ** 2).to_parquet(folder / "table.parquet")
    (folder / "table.csv.gz").write_bytes(gzip.compress(text().encode()))
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in [["Customers"], [], HEADER, *customers()]:
        sheet.append(row)
    book.save(folder / "table.xlsx")

    typed = frame.convert_dtypes().astype({"region": "category"})
    frames = [frame, typed, frame[HEADER[::-1]], pl.from_pandas(typed), pa.table(frame)]
    for raw in (*folder.iterdir(), *frames):
        dataset = from_frame(raw)
        assert_same(prepared(dataset), prepared(clean))
        assert_same(prepared(clean, raw), prepared(clean))
        assert torch.equal(dataset.train.targets, clean.train.targets)
    assert from_frame(folder / "table.xlsx").train.cells(torch.tensor([0]))[0][0] == "row 4"


def test_a_file_and_the_frame_that_pandas_reads_from_it_agree(tmp_path):
    days = [date(2024, 1, 1) + timedelta(3 * number) for number in range(60)]
    columns = {
        "pool": np.resize(["NA", "small", "large"], 60),
        "code": np.resize(["1.0", "2.0", "", "3.0"], 60),
        "zip": np.resize(["01234", "99999"], 60),
        "paid": np.resize(["TRUE", "FALSE", ""], 60),
        "day": [f"{day:%d/%m/%Y}" for day in days],
    }
    with_churn(**columns).to_csv(path := tmp_path / "table.csv", index=False)
    frame = pd.read_csv(path, parse_dates=["day"], dayfirst=True)
    for trained_on in (path, frame):
        dataset = from_frame(trained_on, categorical=("code", "zip"), day_first=True)
        assert (prepared(dataset)[:, -4:] >= 0).all()
        for raw in (path, frame, frame.convert_dtypes()):
            assert_same(prepared(dataset, raw), prepared(dataset))


def test_a_long_file_of_few_values_reads_as_its_frame(tmp_path):
    columns = {
        "stars": np.resize(["1", "2,5", "", "n/a"], 3000),
        "region": ["gone", *np.resize(["a", "", "B"], 2999)],
        "day": np.resize(["13.01.2024", "01.03.2024"], 3000),
        "churn": ["", *np.resize(["yes", "no"], 2999)],
    }
    for frame in (pd.DataFrame(columns), pd.DataFrame(columns)[1:]):
        frame.to_csv(path := tmp_path / "table.csv", index=False, sep=";")
        ours, theirs = from_frame(path, group="region"), from_frame(frame, group="region")
        assert readings(from_frame(path)) == readings(from_frame(frame))
        assert_same(prepared(ours), prepared(theirs))
        assert_same(prepared(ours, path), prepared(theirs, frame))
        assert torch.equal(ours.train.groups, theirs.train.groups)
        assert torch.equal(ours.train.targets, theirs.train.targets)


def test_an_array_is_taken_for_the_columns_of_the_training_frame():
    frame = with_churn(b=np.arange(9) / 2, a=np.arange(9.0) ** 2)
    dataset = from_frame(frame)
    assert_same(prepared(dataset, frame[["b", "a"]].to_numpy()), prepared(dataset))
    with pytest.raises(UsageError, match=r"takes a table, or \(rows, 2\)"):
        prepared(dataset, np.zeros((4, 3)))


def test_columns_are_told_apart():
    rows, draw = 3000, np.random.default_rng(0)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(draw.integers(40, size=rows), "D")
    dataset = from_frame(
        with_churn(
            number=draw.permutation(rows),
            order_id=draw.choice(10**9, rows, replace=False),
            price=draw.choice(10**9, rows, replace=False),
            name=[f"c{number}" for number in range(rows)],
            sparse=["1.5" if number in (7, 1201) else "" for number in range(rows)],
            blank=[""] * rows,
            start=start.strftime("%b %d, %Y"),
            until=start + pd.to_timedelta(draw.integers(5, size=rows), "D"),
            shop=[f"s{number % 100}" for number in range(rows)],
            remark=[" ".join(draw.choice(["good", "bad", "late", "cheap", "very"], 8)) for _ in range(rows)],
        )
    )
    assert readings(dataset) == {
        "number": "left out: it numbers the rows",
        "order_id": "left out: it numbers the rows",
        "price": "numbers",
        "name": "left out: it is text that seldom repeats, such as names or codes",
        "sparse": "numbers; some are missing",
        "blank": "left out: it is empty",
        "start": "dates: seconds, weekday",
        "until": "dates: seconds, weekday",
        "until - start": "the time between two dates",
        "shop": "100 categories: 's0', 's1', 's10', ...",
        "remark": "free text: its length, and 30 words and pairs of words",
    }
    assert sum("is left out" in note for note in dataset.notes) == 4
    assert any("'shop' has 100 categories" in note for note in dataset.notes)


def test_every_type_of_a_frames_column_is_taken():
    frame = with_churn(
        flag=pd.array([True, None, False, True], dtype="boolean"),
        count=pd.array([1, None, 3, 3], dtype="Int64"),
        wait=pd.to_timedelta([1, 2, None, 4], "h"),
        month=pd.period_range("2024-01", periods=4, freq="M"),
        band=pd.cut([1, 1, 1, 5], [0, 2, 9]),
        mixed=[1, "a", "a", "b"],
        tags=[["a"], ["a"], ["a"], []],
    )
    assert readings(from_frame(frame)) == {
        "flag": "3 categories: 'true', '', 'false'",
        "count": "numbers; some are missing",
        "wait": "numbers; some are missing",
        "month": "dates: seconds, weekday",
        "band": "2 categories: '(0, 2]', '(2, 9]'",
        "mixed": "3 categories: 'a', '1', 'b'",
        "tags": "2 categories: \"['a']\", '[]'",
    }


def test_a_stated_kind_holds():
    frame = with_churn(year=np.arange(1990, 2020), zip=np.resize([1, 2], 30), tag=np.resize(["a b", "c"], 30))
    found = readings(from_frame(frame, numeric=("year",), categorical=("zip",), text="tag"))
    assert [found[name].split(":")[0] for name in ("year", "zip", "tag")] == ["numbers", "2 categories", "free text"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a;churn\n1.234;x\n2.500;y\n", "'1.234' in the column 'a', on line 2, could have a decimal mark or"),
        ('a,churn\n"1,234",x\n"2,500",y\n', "'1,234' in the column 'a', on line 2, could have"),
        ("a;churn\n1.5;x\n2,5;y\n3;x\n", "line 3 has '2,5'"),
        ("title\na,churn\n1,x\n\n2,y\nthree,x\n", "line 6 has 'three'"),
        ("a,churn\n1,x\n2,y\ninf,x\n", "line 4 has 'inf'"),
        ("a,churn\n1,x\n2,5,y\n3,x\n", "line 3 has more cells"),
        ("a,churn,\n1,x,\n2,5,y\n", "line 3 has more cells"),
        ('a,churn\n1,x\n2,"y\n3,x\n4,y\n', "a quote on line 3 is not closed"),
        ('a,churn\n1,x\n2,"y\n3,"x"\n4,y\n', "a quote on line 3 is not closed"),
        ("a,churn\n1/2/2024,x\n3/4/2024,y\n", "line 2 has '1/2/2024', whose day and month are ambiguous"),
        ("a,churn\n13/2/2024,x\n2/13/2024,y\n", "dates with the day first, but line 3 has '2/13/2024'"),
        ("a,a,churn\n1,2,x\n", "two columns called 'a'"),
        ("a,Churn\n1,x\n", "no column 'churn'. Did you mean 'Churn'"),
        (text([["a", "churn"], *([n / 2, 1.5] for n in range(20)), [None, 30]]), "row of totals"),
        ("a,churn\n", "has no rows"),
        ("", "has no rows"),
        ("a,churn\n,x\n,y\n", "no column to predict from. The column 'a' is empty"),
        ("a,churn\n1,\n2,\n", "the column 'churn' is empty"),
    ],
)
def test_what_is_ambiguous_or_broken_names_the_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet", "table.csv.gz"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    with pytest.raises(UsageError, match=rf"{name} (cannot be read|is not an Excel workbook)"):
        read(tmp_path, text(), name)


def test_stated_options_settle_it(tmp_path):
    dataset = read(tmp_path, "a;churn\n1.234;é\n2.500;y\n".encode("utf-16"), decimal=",", encoding="utf-16")
    assert_same(prepared(dataset), prepared(dataset, {"a": [1234, 2500]}))
    assert dataset.task.classes == ("y", "é")


def test_the_decimal_mark_and_the_order_of_a_date_are_those_of_training(tmp_path):
    dataset = read(tmp_path, "km\tday\tchurn\n1.200,5\t13.01.2024\tx\n900\t20.03.2024\ty\n")
    (tmp_path / "new.tsv").write_text("km\tday\n1.100\t01.02.2024\n")
    assert_same(prepared(dataset, tmp_path / "new.tsv"), prepared(dataset, {"km": [1100], "day": [date(2024, 2, 1)]}))


def test_in_a_file_of_the_other_convention_each_number_must_tell_its_mark(tmp_path):
    dataset = read(tmp_path, "a,b,churn\n1.5,1,x\n2000,2,y\n")
    (tmp_path / "new.csv").write_text("a;b\n1.234,5;2.5\n")
    assert_same(prepared(dataset, tmp_path / "new.csv"), prepared(dataset, {"a": [1234.5], "b": [2.5]}))
    (tmp_path / "new.csv").write_text("a;b\n1.234;2,5\n")
    with pytest.raises(UsageError, match=r"'1\.234' in the column 'a', on line 2, could have"):
        prepared(dataset, tmp_path / "new.csv")


@pytest.mark.parametrize(
    ("columns", "content", "missing"),
    [("ab", "a,b\n1,2\n,\n\n3,4\n,\n", [False, True, False, True]), ("a", "a\n1\n\n3\n\n", [False, True, False])],
)
def test_a_row_of_missing_cells_keeps_its_place(tmp_path, columns, content, missing):
    dataset = from_frame(with_churn(**{name: [1.5, 2.5] for name in columns}))
    (tmp_path / "new.csv").write_text(content)
    assert prepared(dataset, tmp_path / "new.csv").isnan().all(1).tolist() == missing


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"spend": [None, None]}, "'spend' is empty in every row"),
        ({"region": ["Mars", "Venus"]}, "'region' has none of the categories"),
        ({"stamp": [1_700_000_000, 1_700_000_001]}, "'stamp' is on another scale"),
    ],
)
def test_a_column_that_is_unlike_trainings_is_mentioned(tmp_path, change, fault):
    dataset = read(tmp_path, text())
    dataset.preprocessing.fit(dataset.train)
    usual = {"spend": [5.0, None], "region": ["NONE", "Mars"], "stamp": [1_700_000_000_100, 5]}
    with pytest.warns(ColumnWarning, match=fault) as warned:
        prepared(dataset, usual | change)
    assert len(warned) == 1


@pytest.mark.parametrize("wild", [[99_999.0], [1e300], [-999.0] * 400])
def test_wild_cells_leave_the_others_their_spread(wild):
    values = np.concatenate([np.random.default_rng(0).normal(30, 5, 1000 - len(wild)), wild])
    dataset = from_frame(with_churn(bmi=values))
    dataset.preprocessing.fit(dataset.train)
    inputs = dataset.preprocessing(prepared(dataset))[:, 0]
    assert inputs[: -len(wild)].std() > 0.5
    assert inputs.abs().max() <= 5


@pytest.mark.parametrize(
    ("cells", "task", "classes"),
    [
        (["TRUE", "false"], None, (False, True)),
        (["-1", "7.0"], None, (-1, 7)),
        (["01", "1"], None, ("01", "1")),
        (["NA", "EU"], None, ("EU", "NA")),
        (["2", "1.10"], "classification", ("1.10", "2")),
        (["1.1", "1.10"], "classification", ("1.1", "1.10")),
        (["12345678901234567", "12345678901234568"], None, ("12345678901234567", "12345678901234568")),
    ],
)
def test_labels_keep_their_type(tmp_path, cells, task, classes):
    found = read(tmp_path, f"a,churn\n1,{cells[0]}\n2,{cells[1]}\n", task=task).task.classes
    assert (found, list(map(type, found))) == (classes, list(map(type, classes)))


def test_rows_without_a_target_or_with_a_wild_one_are_left_out_and_named(tmp_path):
    rows = [[n / 2, 50.5 + n % 17] for n in range(100)]
    rows[4][1], rows[99][1] = 99999, "N/A"
    dataset = read(tmp_path, text([["a", "churn"], *rows]))
    assert dataset.train.index.tolist() == [n for n in range(99) if n != 4]
    assert dataset.source_rows == 100
    assert "1 of 100 rows have no 'churn'" in dataset.notes[0]
    assert "line 6 (99,999)" in dataset.notes[1]
    assert len(read(tmp_path, text([["a", "churn"], *rows]), wild_targets="keep").train) == 99


def test_weights_groups_and_times_come_from_columns():
    frame = with_churn(a=[1.5, 2, 3, 4], w=[1, 0, 2, 1], who=["p", None, "p", ""], day=["2024-01-02", "2024-01-01"] * 2)
    dataset = from_frame(frame, weight="w", group="who", time="day")
    assert set(readings(dataset)) == {"a", "day"}
    assert dataset.train.weights.tolist() == [1, 0, 2, 1]
    groups, times = dataset.train.groups, dataset.train.times
    assert groups[0] == groups[2]
    assert len(groups.unique()) == 3
    assert times[0] - times[1] == 86_400
    with pytest.raises(UsageError, match="weights in 'w' must be numbers of 0 or more, but row 2 has -1"):
        from_frame(frame.assign(w=[1, -1, 1, 1]), weight="w")
    with pytest.raises(UsageError, match="'who', which holds neither dates nor numbers"):
        from_frame(frame, time="who")


def test_a_target_that_was_left_in_the_frame_is_no_feature():
    frame = with_churn(a=[1.5, 2, 3, 4])
    dataset = TableSource().build_from(Given(x=frame, y=frame["churn"]), Train())
    assert readings(dataset) == {"a": "numbers", "churn": "left out: it is the target"}
