"""A model reads new rows as it read its training rows, or names the column that disagrees."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import qnn

OLD_MODEL = str(Path(__file__).parents[1] / "storage" / "version1" / "command.qnn")
AREAS = [(f"1.{i}00", 2000 + 200 * i) for i in (2, 7, 1, 9, 4)]  # The price is twice the area.
RATES = [(f"{i}%", i) for i in (10, 40, 20, 50)]


@pytest.fixture
def train(qnn_):
    def train(rows, options=""):
        Path("t.csv").write_text("x;y\n" + "".join(f"{x};{y}\n" for x, y in rows))
        qnn_(f"regress t.csv --target y --save m.qnn {options}")

    return train


def new(*cells, header="x"):
    Path("new.csv").write_text("\n".join([header, *cells]) + "\n")
    return "new.csv"


def predicted(qnn_, data, model="m.qnn"):
    return pytest.approx(qnn_.json("predict", model, *data.split())["predictions"], abs=1e-3)


@pytest.mark.parametrize("output", ["o.csv", "o.tsv.gz", "o.xlsx", "o.parquet", "o.jsonl"])
def test_the_decimal_mark_is_remembered(qnn_, train, output):
    train(AREAS, f"--decimal , --output {output}")
    assert predicted(qnn_, new("2.500")) == [5000]
    assert predicted(qnn_, new("2,5", "0,5")) == [5, 1]
    assert predicted(qnn_, output) == [price for _, price in AREAS]


@pytest.mark.parametrize("name", ["new.parquet", "new.jsonl"])
def test_stored_numbers_are_written_as_the_model_will_read_them(qnn_, train, name):
    train(AREAS, "--decimal ,")
    pd.DataFrame({"x": [2.125]}).to_parquet("new.parquet")
    Path("new.jsonl").write_text('{"x": 2.125}')
    assert predicted(qnn_, f"{name} --output o.csv") == [4.25]
    assert predicted(qnn_, "o.csv") == [4.25]


def test_a_file_that_shows_another_mark_is_not_read_by_memory(qnn_, train):
    train(AREAS, "--decimal ,")
    assert predicted(qnn_, new("2.500", "0.5")) == [5, 1]
    assert "'x'" in qnn_.error(f"predict m.qnn {new('2.500;0.5', header='x;z')}")
    assert predicted(qnn_, "new.csv --decimal .") == [5]


def test_a_mark_that_training_never_saw_is_a_question(qnn_, train):
    train([(0.5, 1), (2.5, 5), (1.5, 3)])
    assert predicted(qnn_, new("2.500")) == [5]
    assert "--decimal" in qnn_.error(f"predict m.qnn {new('2,500')}")


@pytest.mark.parametrize(
    ("rows", "cell", "as_it_stands"),
    [(RATES, "12", 1200), (RATES, "$12", 1200), ([(1, 1), (3, 3)], "50%", 0.5)],
)
def test_another_unit_is_named(qnn_, train, rows, cell, as_it_stands):
    train(rows)
    assert "Column 'x' has" in qnn_.error(f"predict m.qnn {new(cell)}")
    assert predicted(qnn_, "new.csv --numeric x") == [as_it_stands]


def test_currencies(qnn_, train):
    train([("$1", 2), ("-$85", -170), ("$3", 6)], "--output o.csv")
    assert predicted(qnn_, "o.csv") == [2, -170, 6]
    assert predicted(qnn_, new("4")) == [8]
    assert "with €, and the model was trained on numbers with $" in qnn_.error(
        f"predict m.qnn {new('€4')}"
    )


def test_missing_words_are_remembered_in_python_too(qnn_, train):
    train([(1, 2), (3, 6), (8, 16), (-999, 6), ("lost", 6)], "--missing -999 --missing lost")
    assert predicted(qnn_, new("-999", "lost", "5")) == [6, 6, 10]
    for cells in ([-999, 5], ["lost", "5"]):
        assert qnn.load("m.qnn").predict(pd.DataFrame({"x": cells})) == pytest.approx([6, 10])


def test_categories_are_remembered(qnn_, train):
    train([("02134", 1), ("10001", 5)] * 3)
    assert predicted(qnn_, new("10001")) == [5]
    assert predicted(qnn_, new("2134", "10001.0")) == [1, 5]  # As a spreadsheet saves them.


def test_signs_and_formulas_as_classes_and_categories_read_back(qnn_):
    Path("t.csv").write_text("change,code,y\n" + "-30%,=a,-\n25%,@b,+\n" * 6)
    qnn_("classify t.csv --target y --save m.qnn --output o.csv")
    assert Path("o.csv").read_text().splitlines()[1].startswith("-30%,'=a,-,")
    again = pd.read_csv(io.StringIO(qnn_("predict m.qnn o.csv")))
    assert again["prediction_"].tolist() == again["prediction"].tolist() == ["-", "+"] * 6
    assert again["P(+)_"].tolist() == pytest.approx(again["P(+)"].tolist())


def test_the_models_columns_settle_the_header(qnn_):
    Path("t.csv").write_text("2019,2020,y\n1.5,2,3.5\n4,1,5\n2,7,9\n0,1,1\n")
    qnn_("regress t.csv --target y --header --save m.qnn")
    assert predicted(qnn_, "t.csv") == [3.5, 5, 9, 1]


def test_a_model_of_the_first_release_asks_where_it_cannot_know(qnn_):
    # price = 2·size + 5·[red] + 1
    def row(size):
        return new(f"{size};red", header="size;colour")

    assert predicted(qnn_, row("2.5"), OLD_MODEL) == [11]
    assert "--decimal" in qnn_.error("predict", OLD_MODEL, *row("2.500").split())
    assert predicted(qnn_, "new.csv --decimal ,", OLD_MODEL) == [5006]
    assert "--numeric size" in qnn_.error("predict", OLD_MODEL, *row("50%").split())
    assert predicted(qnn_, "new.csv --numeric size", OLD_MODEL) == [7]


@pytest.mark.parametrize("separator", ",;\t| ")
@pytest.mark.parametrize("mark", ".,")
def test_output_of_any_form_reads_back_to_the_same_predictions(qnn_, separator, mark):
    rng = np.random.default_rng(ord(separator))
    table = pd.DataFrame(
        {
            "tag": rng.choice(["#a", "=b", 'c "d", e; f', "-"], 16),
            "mass": rng.integers(1000, 9999, 16) / 1000,
            "share": [f"{share:.1%}".replace(".", mark) for share in rng.normal(size=16)],
            "y": np.where(np.arange(16) % 5, rng.normal(size=16), np.nan),
        }
    )
    table.to_csv("t.txt", sep=separator, decimal=mark, na_rep="?", index=False)
    found = qnn_.json("regress t.txt --target y --rounds 3 --save m.qnn --output o.txt")
    assert found["features"] == ["tag", "mass", "share"]
    rows = pd.read_csv("o.txt", sep=separator, decimal=mark)
    assert rows["mass"].tolist() == table["mass"].tolist()
    for name in ("t.txt", "o.txt"):
        assert predicted(qnn_, name) == rows["prediction"].tolist()


def test_a_selected_model_needs_only_its_own_columns(qnn_, pets):
    facts = qnn_.json("regress pets.csv --target price --select 2 --exclude kind --save m.qnn")
    assert facts["selected"] == ["length", "colour=red"]
    whole = qnn_.json("predict m.qnn pets.csv")["predictions"]
    pd.read_csv("pets.csv")[["colour", "length"]].to_csv("few.csv", index=False)
    assert qnn_.json("predict m.qnn few.csv")["predictions"] == whole
    assert "needs it" in qnn_.error("predict m.qnn", new("2.5", header="length"))
