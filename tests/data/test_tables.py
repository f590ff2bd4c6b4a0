import csv
import io
import random

import duckdb
import numpy as np
import pytest
import torch

import ensemblekit
from ensemblekit import Train, UsageError
from ensemblekit.data.splitting import split
from ensemblekit_tables.numbers import is_missing, read_number, read_numbers
from ensemblekit_tables.source import Table
from ensemblekit_tables.table_files import Cells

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
            1_700_000_000_000 + number,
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
    return Table(path=tmp_path / name, **{"target": "churn", **options}).build(Train())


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
    "an index": text([["", *HEADER], *([n, *row] for n, row in enumerate(customers()))]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_spreadsheets_save_it_reads_as_the_clean_one(tmp_path, variant):
    clean, saved = read(tmp_path, text()), read(tmp_path, VARIANTS[variant], "table [1].csv")
    assert saved.preprocessing.settings() == clean.preprocessing.settings()
    torch.testing.assert_close(saved.train.inputs, clean.train.inputs, equal_nan=True, rtol=0, atol=0)
    assert torch.equal(saved.train.targets, clean.train.targets)


def test_columns_are_told_apart(tmp_path):
    dataset = read(tmp_path, text() + "c300,NA,5,6,\n")
    settings = dataset.preprocessing.settings()
    assert list(settings["numeric"]) == ["spend", "stamp"]
    assert settings["categories"] == {"region": ["NA", "None", "Zürich, CH"]}
    assert dataset.train.inputs[:, 1].unique().numel() == 300
    assert "1 of 301 rows have no 'churn'" in dataset.notes[0]
    assert "'id' is text that seldom repeats" in dataset.notes[1]


def test_parquet_reads_as_the_same_csv(tmp_path):
    clean = read(tmp_path, text())
    duckdb.read_csv(str(tmp_path / "table.csv"), dtype={"churn": "varchar"}).write_parquet(
        str(tmp_path / "table.parquet")
    )
    parquet = Table(path=tmp_path / "table.parquet", target="churn").build(Train())
    torch.testing.assert_close(parquet.train.inputs, clean.train.inputs, equal_nan=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a;churn\n1.234;x\n2.500;y\n", "'1.234' in the column 'a' could have a decimal mark or"),
        ('a,churn\n"1,234",x\n"2,500",y\n', "'1,234' in the column 'a' could have"),
        ("a;churn\n1.5;x\n2,5;y\n3;x\n", "row 2 has '2,5'"),
        ("a,churn\n1,x\n2,y\nthree,x\n", "row 3 has 'three'"),
        ("a,churn\n1,x\n2,5,y\n3,x\n", "row 2 has more cells"),
        ("a,a,churn\n1,2,x\n", "two columns called 'a'"),
        ("a,Churn\n1,x\n", "no column 'churn'. Did you mean 'Churn'"),
        (text([["a", "churn"], *([n, 1.5] for n in range(20)), [None, 30]]), "row of totals"),
        ("a,churn\n", "has no rows"),
        ("a,churn\né,x\nb,y\n".encode("latin-1"), "data.encoding"),
    ],
)
def test_what_is_ambiguous_or_broken_names_the_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, content)


def test_stated_options_settle_it(tmp_path):
    dataset = read(tmp_path, "a;churn\n1.234;é\n2.500;y\n".encode("latin-1"), decimal=",", encoding="latin-1")
    assert dataset.preprocessing.settings()["numeric"]["a"][0] == 1867
    assert dataset.task.classes == ("y", "é")


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("-1,234.5", ".", -1234.5),
        ("1 234,5 €", ",", 1234.5),
        ("(12)", ".", -12),
        ("7,5%", ",", 0.075),
        ("1e-3", ".", 1e-3),
        ("1,23", ".", None),
        ("2026-01-02", ".", None),
    ],
)
def test_numbers_as_people_write_them(cell, mark, value):
    assert read_number(cell, mark) == value


@pytest.mark.parametrize(
    ("cells", "classes"), [(["TRUE", "false"], (False, True)), (["-1", "7.0"], (-1, 7)), (["01", "1"], ("01", "1"))]
)
def test_labels_keep_their_type(tmp_path, cells, classes):
    found = read(tmp_path, f"a,churn\n1,{cells[0]}\n2,{cells[1]}\n").task.classes
    assert (found, list(map(type, found))) == (classes, list(map(type, classes)))


def test_groups_stay_together(tmp_path):
    rows = [["patient", "a", "churn"], *([n // 5, n, n // 5 % 2] for n in range(200))]
    dataset = read(tmp_path, text(rows), group="patient")
    for train in (Train(), Train(folds=4, fold=1)):
        splits = split(dataset, train)
        patients = [set((part.index // 5).tolist()) for part in (splits.train, splits.validation, splits.test)]
        assert all(patients)
        assert sum(map(len, patients)) == 40


def test_a_table_from_the_command_line_to_predictions_by_name(cli, tmp_path):
    (tmp_path / "sales.csv").write_text(text(), encoding="utf-8")
    assert (
        cli(
            "run",
            "mlp_table",
            "--data",
            "sales.csv",
            "--set",
            "data.target=churn",
            "--set",
            "train.epochs=15",
            "--out",
            "r",
        ).exit_code
        == 0
    )
    ensemble = ensemblekit.load("r")
    assert ensemble.metrics["test"]["accuracy"] > 0.85
    assert ensemblekit.evaluate("r", data="sales.csv")["nll"] == pytest.approx(ensemble.metrics["test"]["nll"])

    new = {
        "stamp": [1_700_000_000_100] * 4,
        "spend": [3500.5, 3500.5, None, 10],
        "region": ["NA", "None", "NA", "Mars"],
    }
    (tmp_path / "new.csv").write_text(
        text([list(new), *zip(*new.values(), strict=True)], ";", german), encoding="utf-8"
    )
    np.testing.assert_array_equal(ensemble.predict_proba("new.csv"), ensemble.predict_proba(new))
    assert [row["prediction"] for row in csv.DictReader(cli("predict", "r", "new.csv").stdout.splitlines())][:2] == [
        "no",
        "yes",
    ]
    with pytest.raises(UsageError, match=r"no column 'spend'\. Did you mean 'Spend'"):
        ensemble.predict([{"Spend": 1, "stamp": 1, "region": "NA"}])
    with pytest.raises(UsageError, match="'stamp' is on another scale"):
        ensemble.predict(new | {"stamp": [1_700_000_000] * 4})


def test_regression_gives_the_members_spread(cli, tmp_path):
    (tmp_path / "line.csv").write_text(text([["x", "target"], *([x, 1000.5 + 3 * x] for x in range(200))]))
    cli("run", "mlp_table", "--data", "line.csv", "--set", "train.epochs=10", "--out", "r")
    (tmp_path / "new.csv").write_text("x\n100\n900\n")
    near, far = csv.DictReader(cli("predict", "r", "new.csv").stdout.splitlines())
    assert float(near["prediction"]) == pytest.approx(1300.5, abs=25)
    members = ensemblekit.load("r").predict_members({"x": [900]})
    assert float(far["spread"]) == pytest.approx(members.std(), rel=1e-3)
    assert float(far["spread"]) > 3 * float(near["spread"])


@pytest.mark.parametrize("mark", ".,")
def test_a_plain_column_reads_as_its_cells_do_one_by_one(mark):
    draw, accepted = random.Random(0), 0
    for _ in range(3000):
        cell = "".join(draw.choices("0123456789.,-+eE", k=draw.randint(0, 5)))
        wanted = np.nan if is_missing(cell) else read_number(cell, mark)
        if wanted is None or np.isinf(wanted):
            with pytest.raises(UsageError, match="holds numbers"):
                read_numbers(Cells({"x": [cell]}, "t"), "x", mark)
        else:
            np.testing.assert_array_equal(read_numbers(Cells({"x": [cell]}, "t"), "x", mark), [wanted])
            accepted += 1
    assert 500 < accepted < 2500
