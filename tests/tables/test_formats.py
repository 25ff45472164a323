"""Every format gives the same table, within the same limits, and is written back as it was."""

import datetime
import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from qnn import TooLargeError
from qnn.tables import features, limits, output

ROWS = pd.DataFrame(
    {
        "x": [1.234, 5.678, None, 2.001],
        "n": [7, 3, 3, 12],
        "kind": ["café au lait", "=1+1", "café au lait", "=1+1"],
    }
)
ARFF = """% Drinks
@relation drinks
@attribute x real
@attribute 'n' integer
@attribute kind {=1+1, 'café au lait'}
@data
"""
WRITERS = {
    "t.csv": ROWS.to_csv(index=False),
    "t.CSV.gz": lambda path: ROWS.to_csv(path, index=False),
    "t.csv.bz2": lambda path: ROWS.to_csv(path, index=False),
    "t.tsv.xz": lambda path: ROWS.to_csv(path, index=False, sep="\t"),
    "t.zip": lambda path: ROWS.to_csv(path, index=False),
    "t.parquet": lambda path: ROWS.set_axis([5, 2, 9, 4]).to_parquet(path),
    "t.jsonl": lambda path: ROWS.to_json(path, orient="records", lines=True),
    "t.jsonl.gz": lambda path: ROWS.to_json(path, orient="records", lines=True),
    "t.xlsx": lambda path: ROWS.replace("=1+1", "'=1+1").to_excel(path, startrow=2, startcol=1),
    "t.arff": ARFF + "1.234,7,'café au lait'\n5.678,3,=1+1\n?,3,'café au lait'\n2.001,12,=1+1\n",
}


def assert_same(frame, expected=ROWS):
    pd.testing.assert_frame_equal(frame.astype(object), expected.astype(object), check_exact=True)


def workbook(*rows, **sheets):
    def write(path):
        book = openpyxl.Workbook()
        for name, lines in {"first": rows, **sheets}.items():
            sheet = book.create_sheet(name)
            for line in lines:
                sheet.append(line)
        book.remove(book.worksheets[0])
        book.save(path)

    return write


def written(table, name, results=None):
    file = io.BytesIO()
    output.write(file, Path(name), table, results or {})
    return file.getvalue()


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_features(read, name):
    assert_same(read(WRITERS[name], name=name)[0])


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.jsonl", "t.arff"])
def test_stored_numbers_have_no_decimal_mark_to_mistake(read, name):
    assert_same(read(WRITERS[name], name=name, decimal=",")[0])


@pytest.mark.parametrize("source", ["t.csv", "t.xlsx", "t.parquet", "t.arff"])
@pytest.mark.parametrize("target", ["csv", "tsv.gz", "csv.zip", "xlsx", "parquet", "jsonl"])
def test_output_reads_back(table_of, read, source, target):
    results = {"p": np.array([0.25, 1 / 8, 1e-20, 3e20])}
    content = written(table_of(WRITERS[source], source), f"o.{target}", results)
    assert_same(read(content, name=f"o.{target}")[0], ROWS.assign(**results))


@pytest.mark.parametrize("separator", ";\t| ")
def test_output_keeps_separator_mark_and_cells(table_of, separator):
    text = "x;share;cost;sign\n1.200,5;-30%;-$85;+\n-2;5%;$1;-\n".replace(";", separator)
    added = written(table_of(text), "o.csv", {"p": [0.5, 1.25]}).decode()
    ends = ("p", "0,5", "1,25")
    assert added.splitlines() == list(
        map(separator.join, zip(text.splitlines(), ends, strict=True))
    )


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "-cmd|x", "\t=A1", "=5"])
def test_formulas_are_defused_once(table_of, cell):
    table = table_of(f'"{cell}",n\n"{cell}",1\nb,2\n', header=True)
    content = written(table, "o.csv")
    assert content.decode().splitlines()[:2] == [f"'{cell.strip()},n", f"'{cell.strip()},1"]
    assert written(table_of(content, header=True), "o.csv") == content
    sheet = openpyxl.load_workbook(io.BytesIO(written(table, "o.xlsx"))).active
    assert {(each.value, each.data_type) for each in sheet["A"][:2]} == {(cell.strip(), "s")}


def test_typed_output_has_numbers_only_where_nothing_is_lost(table_of):
    table = table_of("a;zip;card;share\n1.200,5;02134;12345678901234567;5%\n2;10001;1;6%\n")
    first = pd.read_parquet(io.BytesIO(written(table, "o.parquet"))).iloc[0].tolist()
    assert first == [1200.5, "02134", "12345678901234567", "5%"]


def test_a_sheet_as_people_make_it(read):
    def write(path):
        day = datetime.datetime(2024, 3, 1)
        rows = [["Sales"], [], ["x", "share", "day", "ok"], [1.234, 0.125, day, True]]
        workbook(["Read me"], data=[*rows, ["n/a", 0.5, day, False], [0, 0, day, True]])(path)
        book = openpyxl.load_workbook(path)
        for cell in book["data"]["B"]:
            cell.number_format = "0.0%"
        book.save(path)

    frame, notes = read(write, name="t.xlsx", sheet="DATA")
    expected = {"x": [1.234, None, 0], "share": [0.125, 0.5, 0], "ok": ["True", "False", "True"]}
    assert_same(frame, pd.DataFrame(expected))
    assert "'share' (100% is read as 1)" in notes and "'day' (dates)" in notes
    with pytest.raises(ValueError, match="no sheet 'x'; --sheet chooses 'first', 'data'"):
        read(write, name="t.xlsx", sheet="x")


def test_other_sheets_are_named(read):
    _, notes = read(workbook(["a"], [1], more=[["b"], [2]]), name="t.xlsx")
    assert "Read the sheet 'first'; --sheet chooses 'more'" in notes


def test_declared_categories_stay_categories(read):
    arff = "@relation r\n@attribute a {1,2,NA}\n@attribute b string\n@data\n1,x\n2,y\nNA,x\n?,y\n"
    frame, _ = read(arff, name="t.arff")
    assert frame["a"].cat.categories.tolist() == ["1", "2", "NA"]
    assert frame["a"].isna().tolist() == [False, False, False, True]


def test_a_parquet_category_of_numbers_is_a_category(read):
    stored = pd.DataFrame({"g": pd.Categorical([3, 1, None, 3]), "n": [3, 1, None, 3]})
    frame, _ = read(stored.to_parquet, name="t.parquet")
    assert_same(frame, pd.DataFrame({"g": ["3", "1", None, "3"], "n": [3, 1, None, 3]}))


def test_postcodes_and_durations_in_a_sheet(read):
    def write(path):
        hour = datetime.timedelta(hours=1)
        workbook(["zip", "took"], *[[2134, hour], [10001, 30 * hour]] * 2)(path)
        book = openpyxl.load_workbook(path)
        for cell in book.active["A"]:
            cell.number_format = "00000"
        book.save(path)

    assert_same(read(write, name="t.xlsx")[0], pd.DataFrame({"zip": ["02134", "10001"] * 2}))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", '[{"a": 1}]', "does not read the .json format.*jsonl"),
        ("t.txt", '{"a": 1}\n{"a": 2}\n', "holds JSON.*jsonl"),
        ("t.adjlist", "0 1 2\n1 2 3\n", "does not read the .adjlist format"),
        ("t.sav", b"\xff\x00", "does not read the .sav format"),
        ("t.tar.gz", gzip.compress(b"a,b\n1,2\n"), "does not read the .tar format"),
        ("t.unheard", b"\x93\xff", "does not read the .unheard format"),
        ("t.gml", "graph []", "holds a graph"),
        ("t.xlsx", "a,b\n1,2\n", "cannot be read as a .xlsx file"),
        ("t.xls", "a,b\n1,2\n", "cannot be read as a .xls file"),
        ("t.parquet", "a,b\n1,2\n", "cannot be read as a .parquet file"),
        ("t.csv.gz", gzip.compress(b"a,b\n1,2\n")[:-9], "cannot be read as a .gz file"),
        ("t.jsonl", '{"a": 1}\n\n[2]\n', "line 3 is not one JSON object"),
        ("t.arff", ARFF + "1,2,milk\n", "milk"),
        ("t.arff", ARFF, "no rows"),
    ],
    ids=lambda value: value if str(value).startswith("t.") else "",
)
def test_what_cannot_be_read_is_named(read, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, name=name)


def test_an_archive_of_two_files(read):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            for name in ("a.csv", "b.csv", "__MACOSX/._a.csv"):
                archive.writestr(name, "x\n1\n")

    with pytest.raises(ValueError, match=r"holds 2: 'a.csv', 'b.csv'"):
        read(write, name="t.zip")


LONG = pd.DataFrame({"a": ["word " * 200] * 200})


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.csv", lambda path: LONG.to_csv(path)),
        ("t.csv.gz", lambda path: LONG.to_csv(path)),
        ("t.zip", lambda path: LONG.to_csv(path)),
        ("t.parquet", lambda path: LONG.to_parquet(path)),
        ("t.xlsx", lambda path: LONG.to_excel(path)),
    ],
)
def test_the_size_limit_is_on_what_a_file_unpacks_to(read, monkeypatch, name, write):
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    with pytest.raises(TooLargeError, match="MiB"):
        read(write, name=name)


def far_cell(path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD30000"] = 1
    book.save(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", (",".join(["1"] * 2001) + "\n") * 2),
        ("t.jsonl", "".join(f'{{"key{i}": 1}}\n' for i in range(3000))),
        ("t.xlsx", far_cell),
    ],
    ids=["csv", "jsonl", "xlsx"],
)
def test_the_limit_on_columns(read, name, content):
    with pytest.raises(TooLargeError, match="columns; the limit is 2,000"):
        read(content, name=name)


def test_rows_keep_their_order_across_pieces(table_of, monkeypatch):
    monkeypatch.setattr("qnn.tables.delimited._BYTES_AT_ONCE", 900)
    n = np.arange(1000)
    table = table_of("a;c\n" + "".join(f"{i},5;k{i % 7}\n" for i in n))
    frame = features.choose(table)
    np.testing.assert_array_equal([frame["a"], frame["c"].cat.codes], [n + 0.5, n % 7])


def test_rows_keep_their_order_among_rows_of_other_widths(table_of, monkeypatch):
    monkeypatch.setattr("qnn.tables.delimited._BYTES_AT_ONCE", 900)
    ends = ["\n"] * 300 + ["\n", ";\n", "\n\n", "\n# note\n", "\n;\n"] * 140
    text = "a;c\n" + "".join(f'{i};"k;{i}"{end}' for i, end in enumerate(ends))
    table = table_of(text)
    assert table.cells["a"].tolist() == [str(i) for i in range(1000)]
    assert table.cells["c"].tolist() == [f"k;{i}" for i in range(1000)]


def test_very_many_rows_of_other_widths_are_refused_at_once(table_of, monkeypatch):
    monkeypatch.setattr("qnn.tables.delimited._MOST_RAGGED_ROWS", 10)
    with pytest.raises(ValueError, match="Over 10 rows do not have 2 cells, from row 1,502 on"):
        table_of("a,b\n" + "1,2\n" * 1500 + "3\n" * 50)


def test_text_past_a_limit_is_refused_before_it_is_split(read, monkeypatch):
    monkeypatch.setattr("qnn.tables.delimited._parse", None)
    monkeypatch.setattr(limits, "MAX_CELLS", 1000)
    with pytest.raises(TooLargeError, match="1,000 cells"):
        read("0,1\n" * 501)
    with pytest.raises(TooLargeError, match="A line is over"):
        read("0," * 9_000_000)
