"""Delimited text as rows of cells: its separator, and its comments."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from qnn.errors import TooLargeError
from qnn.tables import layout, limits
from qnn.tables.numeric import is_number
from qnn.tables.table import Dialect, Table
from qnn.tables.wording import count, fold

_TABS = "\t+"  # As a separator: runs of tabs, which line columns up.
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_MARKS = ("#", "%")
_OPENING_COMMENTS = re.compile(r"(?:[ \t]*(?:[#%].*)?\n)*+")
_APART_BY_SPACES = re.compile(r'(^|\s)[-+.\d]+\s+[-+.\d]+(\s|$)| "')
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 300_000
_LONGEST_LINE = _BYTES_AT_ONCE = 1 << 24
_MOST_RAGGED_ROWS = 200_000  # Such as comments. Each is kept as a list, which takes much memory.


def read(text: str, dialect: Dialect, notes: list[str], expected: Sequence[str] = ()) -> Table:
    """The table in `text`. `expected` are names by which to know its header."""
    text = without_margins(text, dialect)
    if not re.search(r"[^\s,;]", text):
        raise ValueError("The file is empty.")
    csv.field_size_limit(_LONGEST_LINE)
    separator = _NAMED_SEPARATORS.get(dialect.delimiter or "", dialect.delimiter)
    if separator and len(separator) > 1:  # Such as "::". The parser takes one character.
        text, separator = text.replace(separator, "\t"), "\t"
    # Opening comments stay out of the parser, where a quote in one could swallow the table.
    opening = next(_OPENING_COMMENTS.finditer(text))[0]
    body = text[len(opening) :]
    sample = _sample(body or opening)
    if [fold(sample[0].strip('"\n'))] == [*map(fold, expected)]:
        separator = separator or ";"  # The one column that is wanted may hold commas and spaces.
    separator = separator or _find_separator(sample)
    first_rows = _split_each(sample, separator)
    width, _ = layout.longest_run(first_rows)
    limits.check_shape(body.count("\n"), width)

    def is_comment(row: list[str]) -> bool:
        # Hashtags, colours and #N/A start rows of data, but those are of the table's width.
        return row[0].startswith(_MARKS) and (
            len(row) != width or (separator == " " and row[0] in _MARKS)
        )

    above = _split_each(opening.split("\n"), separator)
    kept, commented = [], []
    if any(row[0].startswith(_MARKS) and not is_comment(row) for row in first_rows):
        kept = [row for row in above if not is_comment(row)]
    elif above and not is_comment(last := above[-1]):
        if separator != " " and last[0][1:2] != " ":  # Such as #id,mass or #N/A,3.
            kept = [last]
        elif not any(map(is_number, last)):
            commented = last

    regular, ragged = _parse(body, separator, width, dialect.skip + opening.count("\n"))
    comments = [number for number, row in ragged.items() if is_comment(row)]
    for number in comments:
        del ragged[number]
    if separator == " ":
        comments += regular.index[regular[0].isin(_MARKS)].tolist()
        regular = regular.drop(comments, errors="ignore")
    if skipped := len(above) - len(kept) + len(comments):
        notes.append(f"Skipped {count(skipped, 'comment line')}.")
    rows = layout.Rows(regular, dict(enumerate(kept, start=-len(kept))) | ragged)
    table = layout.arrange(rows, dialect, notes, separator[0], expected, commented)
    # In a table of one column, a blank line is how a spreadsheet writes an empty cell.
    if len(table.names) == 1 and (blank := len(re.findall(r"\n(?=\n)", text.strip()))):
        notes.append(f"Skipped {count(blank, 'blank line')}; NA marks a missing cell.")
    return table


def without_margins(text: str, dialect: Dialect) -> str:
    """`text` without the lines that the user wants skipped, above and below."""
    text = "".join(text.split("\n", dialect.skip)[dialect.skip :]).rstrip("\n")
    if dialect.skip_footer:
        text = text.rstrip().rsplit("\n", dialect.skip_footer)[0]
    return text + "\n"


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r".*\n", text))


def _sample(text: str) -> list[str]:
    end = text.find("\n", _SAMPLE_CHARACTERS) + 1 or len(text)
    if end > _LONGEST_LINE:
        raise TooLargeError(f"A line is over the limit of {_LONGEST_LINE:,} characters.")
    return list(islice(_lines(text[:end]), _SAMPLE_LINES))


def _reader(lines: Iterable[str], separator: str, strict: bool) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    elif separator == _TABS:
        lines = (re.sub(_TABS, "\t", line.strip("\t\n")) + "\n" for line in lines)
    else:  # The parser refuses spaces after a closing quote.
        padded = re.compile(rf'("(?:[^"]|"")*+")(?: +(?={re.escape(separator)}|$))?')
        lines = (padded.sub(r"\1", line) if '" ' in line else line for line in lines)
    return csv.reader(lines, delimiter=separator[0], skipinitialspace=True, strict=strict)


def _split_each(lines: list[str], separator: str) -> list[list[str]]:
    """The cells of each line on its own, so that an unclosed quote spoils no other line."""
    return [next(_reader([line], separator, strict=False)) for line in lines if line.strip()]


def _parse(text: str, separator: str, width: int, lines_above: int) -> layout.Rows:
    """The rows that are not blank lines, numbered from 1."""
    if not _is_standard(text, separator):
        text, separator = _as_standard(text, separator, lines_above), ","
    ragged: dict[int, layout.Row] = {}

    def set_aside(row: Any) -> str:
        [ragged[row.number]] = csv.reader([row.text], delimiter=separator, skipinitialspace=True)
        return "skip" if len(ragged) <= _MOST_RAGGED_ROWS else "error"

    names = [str(i) for i in range(width)]
    try:
        parsed = arrow_csv.read_csv(
            pa.BufferReader(text.encode() or b"\n"),
            # With threads, Arrow does not know the numbers of the rows.
            arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=_BYTES_AT_ONCE),
            arrow_csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=set_aside
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if len(ragged) <= _MOST_RAGGED_ROWS:
            raise
        raise ValueError(
            f"Over {_MOST_RAGGED_ROWS:,} rows do not have {count(width, 'cell')}, from row "
            f"{min(ragged):,} on. Mend them, or pass --delimiter."
        ) from error
    regular = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowStringArray, parsed.columns))))
    regular.index = pd.RangeIndex(1, len(regular) + len(ragged) + 1).drop(list(ragged))
    return layout.Rows(regular, {number: row for number, row in ragged.items() if row != [""]})


def _is_standard(text: str, separator: str) -> bool:
    """Whether one character parts the cells, and quotes only enclose whole ones, as Arrow needs."""
    if separator in (" ", _TABS) or not separator.isascii():
        return False
    inside_a_cell = rf"[^\n{re.escape(separator)}]"
    quoted_cell = rf'(?<!{inside_a_cell})"(?:[^"]++|"")*+"(?!{inside_a_cell})'
    return bool(re.fullmatch(rf'(?:[^"]++|{quoted_cell})*+', text))


def _as_standard(text: str, separator: str, lines_above: int) -> str:
    """`text` as comma-separated values."""
    reader, last_good = _reader(_lines(text), separator, strict=True), 0
    writer = csv.writer(standard := io.StringIO())
    try:
        for row in reader:
            last_good = reader.line_num
            writer.writerow(row)
    except csv.Error:
        raise ValueError(
            f"Line {lines_above + last_good + 1} has an unclosed quote, or text after a closing "
            "one. Mend it, or pass --delimiter, --skip or --skip-footer."
        ) from None
    return standard.getvalue()


class _Fit(NamedTuple):
    """How well a separator fits a sample. The better one compares greater."""

    regular_rows: int  # The most lines in a row that it cuts into equally many cells.
    digits: int  # In the cells that are numbers: 1,5;2,5 has four at ";" and two at ",".


def _find_separator(sample: list[str]) -> str:
    lines = [line for line in sample if line.strip(" \t\n,;|")]
    fits, hides_spaces = {}, {}
    for separator in ("\t", ";", "|", ",", _TABS, " "):  # The first of equals is taken.
        rows = _split_each(lines, separator)
        width, run = layout.longest_run(rows)
        regular = [row for row in rows if len(row) == width]
        # A space or a comma in a few cells does not make two columns of one.
        if width > 1 and len(regular) >= max(min(2, len(rows)), len(rows) / 5):
            cells = [cell.strip() for row in regular[-10:] for cell in row]
            digits = sum(map(str.isdigit, "".join(filter(is_number, cells))))
            fits[separator] = _Fit(run, digits)
            hides_spaces[separator] = any(map(_APART_BY_SPACES.search, cells))
    spaces = fits.pop(" ", None)
    if not fits:
        return " " if spaces else ","
    best = max(fits, key=fits.__getitem__)
    # Names and times hold spaces by chance, so spaces win only where the other has plainly failed.
    failed = spaces and (hides_spaces[best] or spaces.regular_rows > 2 * fits[best].regular_rows)
    return " " if spaces and failed and spaces > fits[best] else best
