"""Which columns become features, categories and classes, and what is said of the others."""

import numpy as np
import pandas as pd
import pytest

from qnn import TooLargeError
from qnn.tables import columns, features, limits

N = 60
ROW = np.arange(N)
NOISE = np.random.default_rng(0).normal(size=(3, N))
SORTED_CLASSES = np.repeat(list("abc"), N // 3)
SERIALS = {
    "from 1001": 1001 + ROW,
    "counting down": 500 - ROW,
    "with rows deleted": 1001 + ROW + ROW // 9,
    "Unix seconds": 1_700_000_000 + 3600 * ROW,
    "Unix seconds with ties and fractions": 1_700_000_000.25 + 7 * (ROW // 2),
    "Unix milliseconds": 1_700_000_000_000 + ROW**2,
}


@pytest.fixture
def choose(table_of):
    def choose(data, y, shuffled=False, **options):
        rows = pd.DataFrame({**data, "noise": NOISE[0], "y": y})
        rows = rows.sample(frac=1, random_state=0) if shuffled else rows
        table = table_of(rows.to_csv(index=False), **options)
        frame = features.choose(table, (), (), "y", columns.read(table, "y"))
        return frame, " ".join(table.notes)

    return choose


def test_what_is_no_feature_is_left_out_and_named(read):
    rows = [
        f"{i},{97 * i % 31},note {i},0{i % 2 + 1}/03/2024,,same,{i % 3},{i**3 % 7 / 7}"
        for i in range(30)
    ]
    text = "\n".join(["n,UserId,remark,day,void,constant,code,size", *rows])
    frame, notes = read(text)
    assert list(frame) == ["code", "size"]
    assert "Features: 'code', 'size'." in notes
    for reason in ("'n' (row", "'UserId' (row", "'remark' (free", "'day' (dates", "'void' (empty"):
        assert reason in notes
    assert list(read(text, chosen=["N, Day", "remark"])[0]) == ["n", "day", "remark"]


@pytest.mark.parametrize("kind", SERIALS)
def test_a_column_that_orders_the_rows_is_never_a_feature_unasked(choose, kind):
    data = {"t": SERIALS[kind]}
    with pytest.raises(ValueError, match=r"'t' may only order.*--exclude t.*--numeric t"):
        choose(data, SORTED_CLASSES)
    frame, notes = choose(data, NOISE[1])
    assert (list(frame), "Left out 't'" in notes) == (["noise"], True)
    assert list(choose(data, SORTED_CLASSES, numeric=("t",))[0]) == ["t", "noise"]


@pytest.mark.parametrize("kind", ["from 1001", "Unix seconds"])
def test_shuffling_the_file_does_not_hide_such_a_column(choose, kind):
    with pytest.raises(ValueError, match="may only order"):
        choose({"t": SERIALS[kind]}, SORTED_CLASSES, shuffled=True)


@pytest.mark.parametrize("values", [5000 + 17 * ROW + ROW % 3, 0.37 * ROW])
def test_any_rising_code_is_questioned_in_a_file_sorted_by_class(choose, values):
    with pytest.raises(ValueError, match="may only order"):
        choose({"t": values}, SORTED_CLASSES)


@pytest.mark.parametrize("y", [5.0 * ROW, ROW + 15 * NOISE[1], np.cos(ROW / 3)])
def test_a_counter_that_explains_the_target_is_a_question(choose, y):
    with pytest.raises(ValueError, match="'week' may only order"):
        choose({"week": ROW + 1}, y)


def test_ids_and_dates_that_explain_the_target_are_left_out_with_a_word(choose):
    days = pd.date_range("2024-01-01", periods=N)
    frame, notes = choose({"Id": ROW, "day": days}, SORTED_CLASSES, shuffled=True)
    assert (list(frame), notes.count("though the target follows")) == (["noise"], 2)


def test_a_measurement_that_the_file_is_sorted_by_is_kept_with_a_word(choose):
    frame, notes = choose({"area": 1000 + 50 * ROW}, 2.0 * ROW)
    assert (list(frame), "'area' orders the rows" in notes) == (["area", "noise"], True)


def test_counting_column_is_kept_when_it_is_the_only_one(read):
    frame, notes = read("x\n" + "\n".join("12345678"))
    assert (frame["x"].tolist(), "'x' orders the rows" in notes) == (list(range(1, 9)), True)


def test_the_results_of_an_earlier_run_are_no_features(choose):
    results = {"split": ["train", "test"] * 30, "P(a)": NOISE[1], "prediction": SORTED_CLASSES}
    frame, notes = choose(results, SORTED_CLASSES)
    assert (list(frame), notes.count("an earlier run's result")) == (["noise"], 3)
    assert list(choose({"P(a)": NOISE[1]}, SORTED_CLASSES)[0]) == ["P(a)", "noise"]


def test_postcodes_are_a_category(choose):
    frame, notes = choose({"zip": ["02134", "10001", "94105"] * 20}, NOISE[1])
    assert frame["zip"].cat.categories.tolist() == ["02134", "10001", "94105"]
    assert "'zip' (category)" in notes


@pytest.mark.parametrize("every", [4, 2, 1.1])
def test_codes_of_which_some_are_numbers_are_left_out_as_text(choose, every):
    tickets = [f"PC {17 * i}" if i % every < 1 else str(9000 + 31 * i) for i in ROW]
    frame, notes = choose({"ticket": tickets}, NOISE[1])
    assert (list(frame), "'ticket' (free text" in notes) == (["noise"], True)


def test_a_category_may_have_many_values_if_it_has_the_rows_for_them(read):
    def countries(n_rows):
        return "land,x\n" + "".join(f"land {i % 41},{i % 7}\n" for i in range(n_rows))

    assert len(read(countries(32_000))[0]["land"].cat.categories) == 41
    assert list(read(countries(82))[0]) == ["x"]


def test_missing_cells_are_counted_in_place(read):
    frame, notes = read("a,b\n1,None\nNA,lift\n,None\n4,\nn/a,lift\n")
    assert frame.isna().to_numpy().T.tolist() == [[0, 1, 1, 0, 1], [0, 0, 0, 1, 0]]
    assert "4 missing cells ('a' 3, 'b' 1)" in notes


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ("101 2.0 2 101.0", [2, 101]),
        ("01 02 1", ["01", "02", "1"]),
        ("$5 $10", ["$10", "$5"]),
        ("true false NA", ["false", "true"]),
        ("+ - +", ["+", "-"]),
    ],
)
def test_labels(table_of, cells, classes):
    table = table_of("\n".join(["y", *cells.split()]))
    assert columns.labels(table, "y").categories.tolist() == classes


@pytest.mark.parametrize(("others", "times"), [(["Asia", "Europe"], 83), (["AS", "EU"], 2)])
def test_a_class_that_may_be_named_na(table_of, others, times):
    text = "\n".join(["y", *others * 2000, *["NA"] * times])
    with pytest.raises(ValueError, match=f"'NA' is in {times} rows.*--categorical y.*--missing NA"):
        columns.labels(table_of(text), "y")
    assert (columns.labels(table_of(text, categorical=("y",)), "y") == "NA").sum() == times
    assert columns.labels(table_of(text, missing=("NA",)), "y").isna().sum() == times


def test_limits(read, monkeypatch):
    with pytest.raises(TooLargeError, match="101 different values"):
        read("name\n" + "\n".join(f"n{i}" for i in range(101)), chosen=["name"])
    monkeypatch.setattr(limits, "MAX_CELLS", 11)
    with pytest.raises(TooLargeError, match="4 rows of 3 features"):
        read("x,kind\n" + "1,a\n5,b\n" * 2)
