"""Files as people save them give the clean file's values, or a message that names the cause."""

import re

import numpy as np
import pandas as pd
import pytest

CLEAN = "x,y,kind\n1.5,-20.25,café\n2.5,1234.5,tea\n0.125,7,café\n4,8.5,tea\n"
VALUES = [[1.5, -20.25, "café"], [2.5, 1234.5, "tea"], [0.125, 7, "café"], [4, 8.5, "tea"]]
BODY = CLEAN.partition("\n")[2]


def european(text, separator=";"):
    return text.replace(",", separator).replace(".", ",")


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
    "DOS end of file": CLEAN + "\x1a",
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "spaces after separators": CLEAN.replace(",", ", "),
    "spaces around quotes": re.sub(r"[^,\n]+", r' "\g<0>" ', CLEAN),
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
    "comments with no space": '#my drinks\n#by "Ann\n' + CLEAN,
    "many comments": "# a note, with, commas\n" * 300 + CLEAN,
    "comment among the rows": CLEAN.replace("tea\n", "tea\n# checked\n", 1),
    "spaces, then a tab and a quoted name": re.sub(r",([a-zé]{3,})", r'\t"\1"', CLEAN).replace(
        ",", "   "
    ),
    "doubled tabs": CLEAN.replace(",", "\t").replace("\t7", "\t\t7"),
    "a year in the footnotes": CLEAN + "_____\n© Office, 2024\n",
    "footnotes under a rule": "Table 12;;\n"
    + european(CLEAN)
    + '__________\n"Note: from 2011,\nby census."\n'
    + "© Office, 2024; all rights\n" * 6,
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


def test_a_column_named_inf_is_no_number(read):
    assert list(read("gdp,inf\n5,1.5\n9,2.5\n")[0]) == ["gdp", "inf"]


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


QUESTIONS = {
    "stray word": (CLEAN.replace("2.5", "oops"), "'x'.*row 2.*'oops'"),
    "stray word among bits": ("a,b\n" + "0,1\n1,0\n" * 9 + "1,no\n", "'b'.*row 19.*'no'"),
    "one word in most rows": ("a,b\n1,2\n2,3\n" + "1,tbd\n" * 9, "'b'.*row 3.*'tbd'"),
    "stray word among decimal commas": (european(CLEAN).replace("8,5", "x"), "row 4 has 'x'"),
    "late stray word": ("a,b\n" + "1.5,2\n" * 30_000 + "1,x\n", "row 30001 has 'x'"),
    "late long row": ("a,b\n" + "1.5,2\n" * 30_000 + "1,2,3\n", "line 30002|row 30001"),
    "negatives in brackets": (
        "a,b\n" + "".join(f"({i}.5),1\n{i},2\n" for i in range(9)),
        "'.0.5.'",
    ),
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
    "every fifth year or data": ("1940,1945,1950\n7,3,1\n2,9,4\n", "--header or --no-header"),
    "wavelengths or data": ("400,410,420\n0.7,3,1\n0.2,9,4\n", "--header or --no-header"),
    "R's matrix or data": (",16.5,17,19\nlow,3,1,2\nhigh,9,4,2\n", "--header or --no-header"),
    "a cross table or data": (",142.2,144.7\n9.4,0,3\n9.5,1,2\n", "--header or --no-header"),
    "pandas' names or data": ("0,1,2,3\n7,3,1,1\n2,9,4,4\n", "--header or --no-header"),
    "comma or thousands": ("a;b\n1,234;1\n5,678;3\n", "'1,234'.*--decimal"),
    "point or thousands": ("a;b\n1.234;1\n5.678;3\n", "'1.234'.*--decimal"),
    "header or data": ("2019,2020\n1.5,2.5\n3.5,4.5\n", "--header or --no-header"),
    "word in the first row": (BODY.replace("1.5", "oops", 1), "--header or --no-header"),
    "one column of decimal commas": ("x\n1,5\n2,5\n3,1\n", "'x' names fewer.*--delimiter"),
    "two spellings": (CLEAN + "1,2,Tea\n1,3,tea\n", "'Tea' and 'tea'"),
    "footnotes": (CLEAN + "Source: the menu\nMade today\n", "--skip-footer"),
    "rows under a rule": (CLEAN.replace("tea\n", "tea\n_____\n", 1), "row 3 .* has 1 cell"),
    "unclosed quote in the last row": (CLEAN + '1,2,"tea\n', "Line 6 has an unclosed quote"),
    "repeated name": (CLEAN.replace("x,y", "x,x"), "Two columns are named 'x'"),
    "other character set": (CLEAN.encode("cp1252"), "not utf-8.*--charset"),
    "empty": ("\n \n", "is empty"),
    "separators only": (",,\n,,\n", "is empty"),
    "header only": ("x,y\n", "no rows"),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_what_can_be_read_two_ways_is_a_question(read, name):
    content, message = QUESTIONS[name]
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
        (CLEAN + "Source: me\n1,2,tea\n\n", {"skip_footer": 2}, [1.5, 2.5, 0.125, 4]),
        ("a,b\n01,1\n09,2\n05,2\n", {"numeric": ("a",)}, [1, 9, 5]),
        ("a,b\n1,low\n2,low\n7,average\n", {"skip_footer": 0}, [1, 2, 7]),
        ("a::b\n1::5\n7::2\n", {"delimiter": "::"}, [1, 7]),
        ("all,of,it\n" + CLEAN, {"skip": 1}, [1.5, 2.5, 0.125, 4]),
        (CLEAN.encode("utf-16"), {"charset": "utf-16"}, [1.5, 2.5, 0.125, 4]),
        ("a,b\n1,1\nit's gone,2\n-9,2\n", {"missing": ("It's gone", "-9")}, [1, np.nan, np.nan]),
        ("a,b\n1,1\n2,2\n3+,2\nNA,1\n", {"categorical": ("A",)}, ["1", "2", "3+", "NA"]),
    ],
)
def test_options_answer_the_questions(read, content, options, first_column):
    np.testing.assert_equal(read(content, **options)[0].iloc[:, 0].tolist(), first_column)


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        ("#id,x\n7,1.5\n3,2.5\n", ["#id", "x"], 2),
        ("# x,y\n7,1.5\n3,2.5\n", ["# x", "y"], 2),
        ("# by Ann, today\nx,y\n7,1.5\n3,2.5\n", ["x", "y"], 2),
        ("#f00,1.5\nblue,2\n#0f0,2.5\n", ["column1", "column2"], 3),
        ("#f00,1.5\n#0f0,2.5\n", ["column1", "column2"], 2),
        ("#N/A,1.5\n3,2.5\n", ["column1", "column2"], 2),
    ],
)
def test_a_hash_does_not_hide_a_header_or_a_row(table_of, text, names, n_rows):
    table = table_of(text)
    assert (table.names, table.n_rows) == (names, n_rows)


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ("x,tags\n1,a;b\n2,a;c\n", ","),
        ("name,scores\nAnn,1;2;3\nBob,4;5;6\n", ","),
        ("user name\tx\nUser 1\t5\nUser 2\t6\n", "\t"),
        ("My data\nt,x\n2024-01-01 10:00,5\n2024-01-01 11:00,6\n", ","),
        ('1 2 "Smith, J"\n3 4 "Jones, K"\n', " "),
        ("a\t1,234,567\nb\t2,345,678\n", "\t"),
        ("body mass\n1\n2\n3\n", ","),
    ],
)
def test_the_separator_is_not_taken_from_inside_the_cells(table_of, text, separator):
    assert table_of(text).separator == separator


def test_an_empty_cell_between_tabs_stays(read):
    frame, _ = read("a\tb\tc\n1\t\t3\n4\t5\t6\n\t8\t9\n")
    np.testing.assert_equal(frame.to_numpy(), [[1, np.nan, 3], [4, 5, 6], [np.nan, 8, 9]])


def test_numbers_are_read_to_the_last_digit(read):
    values = np.random.default_rng(0).normal(size=(300, 2)) * [1e-9, 1e9]
    text = pd.DataFrame(values, columns=["a", "b"]).to_csv(index=False)
    for form in (text, european(text)):
        np.testing.assert_array_equal(read(form)[0], values)
