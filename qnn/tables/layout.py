"""Finding the table among the rows of a text file or a sheet: its titles, header and footer."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qnn.tables.numeric import is_number
from qnn.tables.table import MISSING_NUMBER, TEXT, Dialect, Table
from qnn.tables.wording import count, fold, listing

Row = list[Any]
_ROWS_SEEN = 200  # Enough to get past any titles and to tell the header from the data.
_YEARS = range(1900, 2100)
_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}


class Rows(NamedTuple):
    """A file's rows under their numbers: those of the usual width, and the others."""

    regular: pd.DataFrame
    ragged: dict[int, Row]

    def at(self, numbers: pd.Index) -> list[Row]:
        regular = self.regular.reindex(numbers).to_numpy().tolist()
        return [self.ragged.get(n, row) for n, row in zip(numbers, regular, strict=True)]

    def blank(self, from_column: int = 0) -> pd.Index:
        """The numbers of the rows that have nothing in this column or after it."""
        numbers = self.regular.index
        for name in self.regular.columns[from_column:]:
            if len(numbers):
                numbers = numbers[self.regular[name].loc[numbers].astype(TEXT).str.strip() == ""]
        ragged = [n for n, row in self.ragged.items() if not "".join(row[from_column:]).strip()]
        return numbers.union(pd.Index(ragged, dtype=int))


def arrange(
    rows: Rows,
    dialect: Dialect,
    notes: list[str],
    separator: str | None = None,
    expected: Sequence[str] = (),
    commented: Sequence[str] = (),
) -> Table:
    """The table in `rows`. Where they can be read two ways, an error asks which is meant.

    Args:
        rows: Text, or a sheet's values with "" for an empty cell.
        dialect: The user's options.
        notes: Gains a line on anything that is skipped.
        separator: What the rows were split at, or None for a sheet.
        expected: Names that make a row the header if it has them all.
        commented: The comment just above the rows, which is the header if they have none.
    """
    numbers = rows.regular.index.union(pd.Index(list(rows.ragged), dtype=int))
    if len(blank := rows.blank()):
        notes.append(f"Skipped {count(len(blank), 'row')} with every cell empty.")
    numbers = _above_footnotes(rows, numbers.difference(blank), notes)
    top = rows.at(numbers[:_ROWS_SEEN])
    if not top:
        raise ValueError("The table has no rows: every cell is empty.")
    width, _ = longest_run(top)
    text = [[str(cell).strip() for cell in row] for row in top]
    start = _count_titles(text, width)
    first, title = text[start], text[start - 1] if start else []
    has_header = dialect.header
    named = bool(expected) and {*map(fold, expected)} <= {*map(fold, first)}
    if has_header is None:
        missing = {*MISSING_NUMBER, *(word.strip().lower() for word in dialect.missing)}
        has_header = named or _is_header(first, text[start + 1 :], missing)
    if has_header:
        header, titles, start = first, text[:start], start + 1
    elif commented and dialect.header is None:
        header, titles = list(commented), text[:start]
        notes.append("The last comment line above the table names its columns.")
    elif title and dialect.header is None:
        header, titles = _header_of_r(title, text[start:], width, separator), text[: start - 1]
    else:
        header, titles = [""] * width, text[:start]
        notes.append(f"No header: the columns are named column1 to column{width}.")
    if titles:
        lines = [" ".join(filter(None, row))[:60] for row in titles]
        notes.append(f"Skipped {count(len(lines), 'line')} above the table: {listing(lines, 3)}.")
    while len(header) > width and not header[-1]:
        header.pop()
    cells = _of_one_width(rows, numbers[start:], len(header), separator)
    if cells.empty:
        raise ValueError("The table has a header and no rows.")
    table = Table(cells.set_axis(header, axis=1), dialect, notes, separator)
    table.header_guessed = bool(has_header and not dialect.header and header[0][:1] != "#")
    if dialect.skip_footer is None:
        _refuse_footer(table)
    return table


def longest_run(rows: list[Row]) -> tuple[int, int]:
    """The width that the most successive rows share, and their number. One cell comes last."""
    runs = [(width, len(list(run))) for width, run in groupby(map(len, rows))]
    wide = [(width, length) for width, length in runs if width > 1]
    if 5 * sum(length for _, length in wide) < len(rows):
        wide = runs
    return max(reversed(wide), key=lambda run: (run[1], run[0]), default=(1, 0))


def _above_footnotes(rows: Rows, numbers: pd.Index, notes: list[str]) -> pd.Index:
    """The rows above a line of underscores, under which statistics offices put their notes."""
    last = [[str(cell).strip() for cell in row] for row in rows.at(numbers[-_ROWS_SEEN:])]
    for i, row in enumerate(last):
        if re.fullmatch("_{3,}", row[0]) and not any(row[1:]):
            below, width = last[i + 1 :], len(last[i - 1]) if i else 0
            if any(is_number(cell) for line in below if len(line) >= width for cell in line[1:]):
                break
            notes.append(f"Skipped {count(len(below), 'line')} under a line of underscores.")
            return numbers[: -len(below) - 1]
    return numbers


def _count_titles(top: list[list[str]], width: int) -> int:
    # Some programs end each row with a separator, but not the header.
    needed = width - 1 if all(not row[-1] for row in top[len(top) // 2 :]) else width
    for i, row in enumerate(top[:-1]):
        filled = [cell for cell in row if cell]
        # A spreadsheet pads its title to the table's width. A pandas Series has `,name`.
        padded = len(filled) == 1 and needed > (1 if row[0] else 2)
        if not (len(row) < needed or padded) or is_number(filled[0]):
            return i
    return len(top) - 1


def _is_header(first: list[str], rest: list[list[str]], missing: set[str]) -> bool:
    """Judge the first row by those below it, and refuse to guess where they do not settle it."""
    below = np.array([row[: len(first)] for row in rest if len(row) >= len(first)], dtype=object)
    below = below.reshape(-1, len(first))
    # A column may be named inf, for inflation.
    numeric = np.array([bool(is_number(cell)) and not cell.isalpha() for cell in first])
    words = [i for i, cell in enumerate(first) if not numeric[i] and cell.lower() not in missing]
    over_numbers = any(2 * sum(map(bool, map(is_number, below[:, i]))) > len(below) for i in words)
    seen = set(below.flat)
    unseen = [first[i] not in seen for i in words]
    if not numeric.any():
        return over_numbers or all(unseen)
    numbers = pd.to_numeric(np.array(first, dtype=object)[numeric], errors="coerce")
    steps = np.diff(numbers)
    counts_up = len(steps) > 0 and (steps == 1).all() and not numbers[0] % 1
    # pandas names columns 0, 1, 2, and neither it nor R names the column of the rows' names.
    over_row_names = not first[0] and 1 < len(below) == len({*below[:, 0]} - {""})
    numbered = first == ["", *map(str, range(len(first) - 1))]
    from_pandas = numbered and _are_row_names(list(below[:, 0]))
    if from_pandas or (counts_up and numbers[0] == 0 and any(unseen)):
        return True
    # People name columns by years, or by evenly spaced settings such as wavelengths.
    years = len(steps) > 0 and (steps > 0).all() and all(number in _YEARS for number in numbers)
    evenly_spaced = counts_up or (len(steps) > 1 and steps[0] > 0 and not np.ptp(steps))
    over_fractions = any(map(_is_fraction, below[:, numeric.argmax()]))
    from_zero = counts_up and numbers[0] == 0 and len(numbers) > 3  # 0 1 2 is more often an edge.
    if over_numbers or over_row_names or years or from_zero or (evenly_spaced and over_fractions):
        raise ValueError(
            f"The first row ({listing(first, 6)}) may be column names or data. Pass --header "
            "or --no-header, or --skip to pass over it."
        )
    return False


def _is_fraction(cell: str) -> bool:
    return bool(is_number(cell) and re.search(r"[.,]0*[1-9]", cell))


def _are_row_names(cells: Sequence[str]) -> bool:
    return len({*cells} - {""}) == len(cells) and not any(map(_is_fraction, cells))


def _header_of_r(line: Row, rows: list[Row], width: int, separator: str | None) -> Row:
    """The header that R's write.table leaves one name short, if `line` is one."""
    one_short = separator in (" ", "\t") and 1 < len(line) == width - 1
    if one_short and _are_row_names([row[0] for row in rows]):
        return ["", *line]
    raise ValueError(
        f"The line {listing(line, 4)} names fewer than the {width} columns below it. If it is a "
        "title, pass --no-header; otherwise name every column, or pass --delimiter."
    )


def _of_one_width(rows: Rows, numbers: pd.Index, width: int, separator: str | None) -> pd.DataFrame:
    """The rows with these numbers, each of which must have `width` cells and then nothing."""
    regular = rows.regular.iloc[:, :width]
    ragged = {n: row[:width] for n, row in rows.ragged.items() if n in numbers}
    short = numbers.isin([n for n, row in ragged.items() if len(row) < width])
    if regular.shape[1] < width:
        short |= numbers.isin(regular.index)
    if (wrong := short | ~numbers.isin(rows.blank(from_column=width))).any():
        [row] = rows.at(numbers[wrong][:1])
        raise ValueError(
            f"Data row {wrong.argmax() + 1} ({listing(row, 4)}) has {count(len(row), 'cell')}, "
            f"and the table has {count(width, 'column')} separated by {separator!r}. Mend that "
            "row, or pass --delimiter, or --skip LINES or --skip-footer LINES for text above or "
            "below the table."
        )
    cells = regular[regular.index.isin(numbers)]
    if ragged:
        cells = pd.concat([cells, pd.DataFrame.from_dict(ragged, "index", TEXT)]).sort_index()
    return cells.reset_index(drop=True)


def _refuse_footer(table: Table) -> None:
    """Ask about a last row with a word such as Total, or with one sentence and nothing else."""
    last = {name: cells.iloc[-1] for name, cells in table.cells.items()}
    filled = {name: str(cell) for name, cell in last.items() if not pd.isna(cell) and cell != ""}
    lone = len(filled) == 1 and len(table.names) > 2 and table.n_rows > 1
    for name, cell in filled.items():
        suspect = cell.lower().rstrip(":") in _TOTALS or (lone and " " in cell)
        if suspect and (table.text(name).str.lower() == cell.lower()).sum() == 1:
            raise ValueError(
                f"The last row holds {'only ' if lone else ''}{cell[:40]!r}. If it is a total or a "
                "footnote, pass --skip-footer LINES, or --skip-footer 0 if it is data."
            )
