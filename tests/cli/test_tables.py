"""Files as people save them give the clean file's values, or a message that names the cause."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from qnn import TooLargeError
from qnn.tables import columns, reading
from qnn.tables.output import csv_pieces
from qnn.tables.reading import Dialect, read_text
from qnn.tables.table import Table

CLEAN = "x,y,kind\n1.5,-20.25,café\n2.5,1234.5,tea\n0.125,7,café\n4,8.5,tea\n"
VALUES = [[1.5, -20.25, "café"], [2.5, 1234.5, "tea"], [0.125, 7, "café"], [4, 8.5, "tea"]]
BODY = CLEAN.partition("\n")[2]


def european(text, separator=";"):
    return text.replace(",", separator).replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, chosen=(), charset="utf-8", skip=0, **dialect):
        path = tmp_path / "data [1]*.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = Table(read_text(path, charset, skip), Dialect(**dialect), notes := [])
        return columns.features(table, chosen, (), None), " ".join(notes)

    return read


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": " " + CLEAN.replace(",", "   "),
    "decimal commas": european(CLEAN),
    "decimal commas and tabs": european(CLEAN, "\t"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": european(CLEAN).replace("1234", "1.234"),
    "thousands spaces": european(CLEAN).replace("1234", "1\u202f234"),
    "minus sign": CLEAN.replace("-", "−"),
    "exponent": CLEAN.replace("0.125", "1.25E-1"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "spaces after separators": CLEAN.replace(",", ", "),
    "separate accent": CLEAN.replace("é", "e\u0301", 1),
    "blank rows": "\n" + CLEAN.replace("tea\n", "tea\n\n  \n,,\n"),
    "title": "Drinks\n" + CLEAN,
    "title with a comma": "Drinks, 2024\n\n" + CLEAN,
    "padded title": "Drinks,,\n,,\n" + CLEAN,
    "title and decimal commas": "Drinks, 2024\n" + european(CLEAN),
    "comments": "# source: a, b, c, d\n# today\n" + CLEAN,
    "separator line": "sep=;\n" + european(CLEAN),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": "x,y,kind\n" + BODY.replace("\n", ",\n"),
    "pandas index written twice": pd.DataFrame(VALUES, [0, 1, 0, 1], ["x", "y", "kind"])
    .reset_index(names="Unnamed: 0")
    .to_csv(),
    "R's write.table": '"x" "y" "kind"\n'
    + "".join(f'"{9 - i}" {x} {y} "{kind}"\n' for i, (x, y, kind) in enumerate(VALUES)),
    "sheet that starts at B1": ",Drinks,,\n" + re.sub("(?m)^(?=.)", ",", CLEAN),
    "comments over spaces": "% a b\n# made by hand\n" + CLEAN.replace(",", " "),
    "decimal commas and bars": european(CLEAN, "|"),
    "thousands apostrophes": CLEAN.replace("1234", "1'234"),
    "dollars": re.sub(r",(-?)(?=\d)", r",\1$", CLEAN).replace("$1234.5", '"$1,234.50"'),
    "euros": re.sub(r"(\d);(?=[ct])", "\\1\u00a0€;", european(CLEAN)),
    "percentages": "x,y,kind\n" + "".join(f"{x:.1%},{y},{kind}\n" for x, y, kind in VALUES),
    "pandas index": pd.DataFrame(VALUES, [9, 2, 5, 4], ["x", "y", "kind"]).to_csv(),
}


@pytest.mark.parametrize("name", SAME)
def test_forms_of_one_table(read, name):
    frame, _ = read(SAME[name])
    assert list(frame) == ["x", "y", "kind"]
    assert frame.to_numpy().tolist() == VALUES


@pytest.mark.parametrize("text", [BODY, european(BODY), "# made today\n" + BODY])
def test_no_header_keeps_the_first_row(read, text):
    frame, notes = read(text)
    assert frame.to_numpy().tolist() == VALUES
    assert "No header" in notes


@pytest.mark.parametrize("separator", ";| ")
@pytest.mark.parametrize("header", ["", "a;b\n"])
def test_decimal_commas_with_no_text_column(read, header, separator):
    frame, _ = read((header + "1,5;2,25\n3,5;4,75\n7,5;0,5\n").replace(";", separator))
    assert frame.to_numpy().tolist() == [[1.5, 2.25], [3.5, 4.75], [7.5, 0.5]]


def test_decimal_commas_beside_commas_in_text(read):
    frame, _ = read("Tea, hot;1,5\nTea, iced;2,5\nTea, hot;3,5\n")
    assert frame.to_numpy().tolist() == [["Tea, hot", 1.5], ["Tea, iced", 2.5], ["Tea, hot", 3.5]]


def test_the_decimal_mark_is_sought_once_for_all_columns(read, monkeypatch):
    queries, query = [], Table.query
    monkeypatch.setattr(Table, "query", lambda *args: queries.append(args) or query(*args))
    frame, _ = read(",".join(["1.125"] * 30) + "\n" + ",".join(["2.375"] * 30))
    assert frame.to_numpy().tolist() == [[1.125] * 30, [2.375] * 30]
    assert len(queries) < 15 * 30


def test_semicolons_inside_the_cells_of_a_tab_separated_file(read):
    frame, _ = read("x\ttags\n1,5\ta;b\n2,5\ta;c\n3,5\ta;b\n")
    assert frame.to_numpy().tolist() == [[1.5, "a;b"], [2.5, "a;c"], [3.5, "a;b"]]


def test_columns_named_by_pandas_with_numbers(read):
    frame, _ = read("0,1,kind\n" + BODY)
    assert list(frame) == ["0", "1", "kind"]
    for whole in (pd.DataFrame([[5, 3], [2, 8], [7, 1]]), pd.Series([5, 2, 7]).to_frame()):
        assert read(whole.to_csv())[0].to_numpy().tolist() == whole.to_numpy().tolist()


def test_a_column_that_is_really_named_column1_is_a_feature(read):
    assert list(read("column1,b\n5,1.5\n9,2.5\n")[0]) == ["column1", "b"]


def test_a_doubling_series_does_not_end_in_a_total(read):
    sizes = [2**i for i in range(24)]
    assert read("\n".join(map(str, ["size", *sizes])))[0]["size"].tolist() == sizes


def test_words_that_begin_like_months_are_not_dates(read):
    frame, notes = read("a,b\n" + "Market 1,March 1\nDecile 2,Dec 2\n" * 2)
    assert (list(frame), "'b' (dates)" in notes) == (["a"], True)


def test_blank_lines_of_a_single_column_are_counted(read):
    frame, notes = read("x\n1\n\n3\n\n")
    assert (frame["x"].tolist(), "Skipped 1 blank line" in notes) == ([1, 3], True)


def test_missing_cell_in_the_first_row_does_not_make_it_a_header(read):
    frame, _ = read(BODY.replace("-20.25", "NA"))
    assert len(frame) == 4


def test_apostrophes_and_hashes_are_text(read):
    frame, _ = read("a,b\n'x,2.5\ny',3\n#z,4\n", chosen=["a,b"])
    assert frame.to_numpy().tolist() == [["'x", 2.5], ["y'", 3], ["#z", 4]]


DOUBTS = {
    "stray word": (CLEAN.replace("2.5", "oops"), "'x'.*row 2.*'oops'"),
    "stray word among bits": ("a,b\n" + "0,1\n1,0\n" * 9 + "1,no\n", "'b'.*row 19.*'no'"),
    "one word in most rows": ("a,b\n1,2\n2,3\n" + "1,tbd\n" * 9, "'b'.*row 3.*'tbd'"),
    "stray word among decimal commas": (european(CLEAN).replace("8,5", "x"), "row 4 has 'x'"),
    "late stray word": ("a,b\n" + "1.5,2\n" * 30_000 + "1,x\n", "row 30001 has 'x'"),
    "late long row": ("a,b\n" + "1.5,2\n" * 30_000 + "1,2,3\n", "line 30002|row 30001"),
    "underscore": (CLEAN.replace("2.5", "2_5"), "'2_5'"),
    "infinity": (CLEAN.replace("2.5", "inf"), "infinite in data row 2"),
    "units row": (CLEAN.replace("kind\n", "kind\nmm,kg,\n"), "row 1 has 'mm'"),
    "short row": (CLEAN.replace("0.125,", ""), "row 3 .* has 2 cells"),
    "short first row": ("1,2\n" + BODY, "cells|header"),
    "long last row": (CLEAN + "1,2,tea,3\n", "row 5 .* has 4 cells"),
    "unclosed quote": (CLEAN.replace("tea", '"tea', 1), "unclosed quote"),
    "totals": (CLEAN + "8.125,1229.75,Total\n", "last row holds 'Total'"),
    "totals in German": ("a;b\n" + "Tee;1,33\n" * 9 + "Summe;11,98\n", "sums of the others"),
    "totals with no label": ("a,b\n" + "1.5,2\n" * 6 + "9,12\n", "sums of the others"),
    "footnote": (CLEAN + ",,\nSource: the menu,,\n", "only 'Source: the menu'.*footnote"),
    "title of two cells": ("Made:,today,\n" + CLEAN, "is the header, pass --skip"),
    "two currencies": ("a,b\n$1,1\n$2,1\n€3,1\n", r"with \$, but data row 3 has '€3'"),
    "a number among percentages": ("a,b\n1%,1\n2%,1\n3,1\n", "with %, but data row 3 has '3'"),
    "years or data": ("land,2019,2020\na,7,3\nb,2,9\n", "--header or --no-header"),
    "pandas' names or data": ("0,1,2,3\n7,3,1,1\n2,9,4,4\n", "--header or --no-header"),
    "comma or thousands": ("a;b\n1,234;1\n5,678;3\n", "'1,234'.*--decimal"),
    "point or thousands": ("a;b\n1.234;1\n5.678;3\n", "'1.234'.*--decimal"),
    "header or data": ("2019,2020\n1.5,2.5\n3.5,4.5\n", "--header or --no-header"),
    "word in the first row": (BODY.replace("1.5", "oops", 1), "--header or --no-header"),
    "one column of decimal commas": ("x\n1,5\n2,5\n3,1\n", "'x' names fewer.*--delimiter"),
    "two spellings": (CLEAN + "1,2,Tea\n1,3,tea\n", "'Tea' and 'tea'"),
    "repeated name": (CLEAN.replace("x,y", "x,x"), "Two columns are named 'x'"),
    "other character set": (CLEAN.encode("cp1252"), "not utf-8.*--charset"),
    "empty": ("\n \n", "is empty"),
    "separators only": (",,\n,,\n", "is empty"),
    "header only": ("x,y\n", "no rows"),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_doubts_are_named(read, name):
    content, message = DOUBTS[name]
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "first_column"),
    [
        ("a;b\n1,234;1\n5,678;3\n", {"decimal": ","}, [1.234, 5.678]),
        ("a;b\n1,234;1\n5,678;3\n", {"decimal": "."}, [1234, 5678]),
        ("a;b\n1.234;1,5\n5.678;3\n", {}, [1234, 5678]),
        ("a,b\n1.234,1\n5.678,3\n", {}, [1.234, 5.678]),
        ("x\n1,5\n2,5\n", {"delimiter": ";"}, [1.5, 2.5]),
        ("2019,2020\n1.5,2.5\n", {"header": True}, [1.5]),
        ("2019,2020\n1.5,2.5\n", {"header": False}, [2019, 1.5]),
        ("all,of,it\n" + CLEAN, {"skip": 1}, [1.5, 2.5, 0.125, 4]),
        (CLEAN.encode("utf-16"), {"charset": "utf-16"}, [1.5, 2.5, 0.125, 4]),
        ("a,b\n1,1\nit's gone,2\n-9,2\n", {"missing": ("It's gone", "-9")}, [1, np.nan, np.nan]),
        ("a,b\n1,1\n2,2\n3+,2\nNA,1\n", {"categorical": ("A",)}, ["1", "2", "3+", "NA"]),
    ],
)
def test_options_settle_doubts(read, content, options, first_column):
    np.testing.assert_equal(read(content, **options)[0].iloc[:, 0].tolist(), first_column)


def test_what_is_no_feature_is_left_out_and_named(read):
    rows = [
        f"{i},{97 * i % 31},note {i},0{i % 2 + 1}/03/2024,,same,{i % 3},{i / 7}" for i in range(30)
    ]
    text = "\n".join(["n,UserId,remark,day,void,constant,code,size", *rows])
    frame, notes = read(text)
    assert list(frame) == ["code", "size"]
    for reason in ("'n' (row", "'UserId' (row", "'remark' (free", "'day' (dates", "'void' (empty"):
        assert reason in notes
    assert list(read(text, chosen=["N, Day", "remark"])[0]) == ["n", "day", "remark"]


def test_counting_column_is_kept_when_it_is_the_only_one(read):
    assert read("x\n" + "\n".join("12345678"))[0]["x"].tolist() == list(range(1, 9))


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
    ],
)
def test_labels(cells, classes):
    table = Table("\n".join(["y", *cells.split()]), Dialect(), [])
    assert columns.labels(table, "y").categories.tolist() == classes


def test_limits(read, monkeypatch, tmp_path):
    with pytest.raises(TooLargeError, match="2,001 columns"):
        read((",".join(["1"] * 2001) + "\n") * 2)
    with pytest.raises(TooLargeError, match="101 different values"):
        read("name\n" + "\n".join(f"n{i}" for i in range(101)), chosen=["name"])
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(reading.MAX_BYTES + 1)
    with pytest.raises(TooLargeError, match="256 MiB"):
        read_text(tmp_path / "large.csv", "utf-8", 0)
    monkeypatch.setattr(columns, "MAX_CELLS", 15)
    with pytest.raises(TooLargeError, match="4 rows of 4 features"):
        read(CLEAN)


def test_duckdb_never_fetches_extensions():
    table = Table(CLEAN, Dialect(), [])
    for setting in ("autoinstall_known_extensions", "autoload_known_extensions"):
        assert table.query(f"SELECT current_setting('{setting}')") == [(False,)]


def test_rows_keep_their_order_when_duckdb_works_in_parallel():
    n = np.arange(400_000)
    text = "a;b;c\n" + "".join(f"{i}.5;{i},5;k{i % 7}\n" for i in range(len(n)))
    table = Table(text, Dialect(), [])
    table.query("SET threads = 4")
    frame = columns.features(table, (), (), None)
    np.testing.assert_array_equal(frame[["a", "b"]].T, [n + 0.5, n + 0.5])
    np.testing.assert_array_equal(frame["c"].cat.codes, n % 7)
    written = pd.read_csv(io.StringIO("".join(csv_pieces(table, {"n": n}))))
    np.testing.assert_array_equal(written["a"], written["n"] + 0.5)
