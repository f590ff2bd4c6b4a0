"""What people type wrongly on their first day, and what they are told."""

from pathlib import Path

import pytest

TARGET = "data.target=churn"


@pytest.fixture(autouse=True)
def sales(cli):
    rows = "".join(f"{n * 1.5},{'abc'[n % 3]},{'yes' if n > 40 else 'no'}\n" for n in range(80))
    Path("sales.csv").write_text(f"spent,region,churn\n{rows}")


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ([], "It has: churn, region, spent. Say which column to predict: --set data.target=COLUMN"),
        (["target=churn"], "Did you mean data.target?"),
        ([TARGET, "epochs=3"], "error: table with its overrides has 1 mistake"),
        ([TARGET, "epochs=3"], "Did you mean train.epochs"),
        ([TARGET, "train.lr=0.1"], "Did you mean train.optimizer.lr?"),
        ([TARGET, "data.ignore=region"], """--set 'data.ignore=["a", "b"]'"""),
        ([TARGET, 'data.ignore=["age", "sex"]'], "has no column 'age', nor 'sex'."),
        ([TARGET, "data.task=regression"], "must hold numbers, but line 2 has 'no'. To predict its words as classes"),
    ],
)
def test_the_message_says_what_to_type(cli, settings, told):
    result = cli("check", "table", "--data", "sales.csv", *(word for own in settings for word in ("--set", own)))
    assert result.exit_code == 2
    assert told in result.stderr


@pytest.mark.parametrize("encoder", ["robust", "plain"])
def test_a_word_among_numbers_may_be_a_category(cli, encoder):
    Path("sales.csv").write_text(Path("sales.csv").read_text() + "plenty,a,no\n")
    result = cli("check", "table", "--data", "sales.csv", "--set", TARGET, "--set", f"data.encoder={encoder}")
    assert "line 82 has 'plenty'. Mend it, or add the column to data.categorical." in result.stderr
