"""Named rows and columns over a grid of cells, with every doubt about its shape refused."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from qnn.tables.header import are_row_names, is_header
from qnn.tables.names import fold
from qnn.tables.reading import Dialect, read_cells
from qnn.tables.wording import count, listing

# `number` reads a decimal point, with commas, spaces or apostrophes between thousands. A decimal
# comma is read by swapping the two marks first. DuckDB alone would take 1_2 for twelve.
_NUMBER = r"""CREATE MACRO number(cell) AS coalesce(
    CASE WHEN NOT contains(cell, '_') THEN try_cast(cell AS DOUBLE) END,
    CASE WHEN regexp_full_match(cell, '[-+−]?([1-9]\d{0,2}([,''’\p{Zs}]\d{3})+|\d+)(\.\d*)?')
    THEN try_cast(regexp_replace(replace(cell, '−', '-'), '[^-\d.]', '', 'g') AS DOUBLE) END)"""
MISSING_TEXT = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
MISSING_NUMBER = MISSING_TEXT | {"none"}
_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}
# What pandas and readr call an unnamed index, when they read a table and write it again.
_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")
_ROWS_SEEN = 100  # Enough to get past any title and to tell the header from the data.


def number_in(cell: str, mark: str) -> str:
    """SQL for the value of `cell` under the decimal mark, or NULL."""
    return f"number({cell})" if mark == "." else f"number(translate({cell}, '.,', ',.'))"


class Table:
    """A file's data rows, in order, under their column names.

    Attributes:
        names: The columns, as the header spells them; column1, column2, … without a header.
        index: The columns in which pandas or R wrote the names of the rows.
        sure_marks: The decimal marks that some column leaves no doubt of, once they are needed.
        categorical: The columns that the user wants read as text.
        notes: What the user should be told about how the file was read.
    """

    def __init__(self, text: str, dialect: Dialect, notes: list[str]) -> None:
        self.dialect, self.notes = dialect, notes
        self.database, self.separator = read_cells(text, dialect.delimiter)
        self.database.execute(_NUMBER)
        self._cells = [name for name, *_ in self.query("DESCRIBE grid")]
        self._drop_blank_rows()
        header = self._take_header(*self._drop_titles())
        self.names = [cell or f"column{i + 1}" for i, cell in enumerate(header)]
        self.index = [name for name in self.names if _INDEX.fullmatch(name)]
        if self.has_header and not header[0]:
            self.index.append(self.names[0])
        if twice := [name for name, times in Counter(self.names).items() if times > 1]:
            raise ValueError(
                f"Two columns are named {twice[0]!r}. Rename one, or pass --no-header if the "
                "first row is data."
            )
        self.sure_marks: set[str] | None = None
        self._folded: dict[str, list[str]] = {}
        for name in self.names:
            self._folded.setdefault(fold(name), []).append(name)
        [(self.n_rows,)] = self.query("SELECT count(*) FROM grid")
        if not self.n_rows:
            raise ValueError("The table has a header and no rows.")
        self._refuse_ragged_rows()
        self._refuse_footer()
        # In a table of one column, a blank line is how a spreadsheet writes an empty cell.
        if len(self.names) == 1 and (blank := len(re.findall(r"\n(?=\n)", text.strip()))):
            notes.append(f"Skipped {count(blank, 'blank line')}; NA marks a missing cell.")
        self.categorical = self.find_all(dialect.categorical)

    def query(self, sql: str) -> list[Any]:
        return self.database.execute(sql).fetchall()

    def rows(self, selected: str, condition: str = "true", limit: int | None = None) -> Any:
        """A cursor over rows in the file's order, which DuckDB keeps only if it is told to."""
        sql = f"SELECT {selected} FROM grid WHERE {condition} ORDER BY rowid"
        return self.database.execute(sql + (f" LIMIT {limit}" if limit else ""))

    def values(self, *expressions: str) -> list[np.ndarray]:
        """An array for each SQL expression, with an entry for each row."""
        return list(self.rows(", ".join(expressions)).fetchnumpy().values())

    def has(self, condition: str) -> bool:
        return bool(self.query(f"SELECT 1 FROM grid WHERE {condition} LIMIT 1"))

    def cell(self, name: str) -> str:
        """SQL for the cells of a column."""
        return self._cells[self.names.index(name)]

    def is_missing(self, name: str, words: Iterable[str]) -> str:
        """SQL for whether a column's cell is one of `words`, or of the user's own."""
        quoted = ", ".join("'" + word.replace("'", "''") + "'" for word in self._missing(words))
        return f"list_contains([{quoted}], lower({self.cell(name)}))"

    def first(self, condition: str) -> tuple[int, list[str]] | None:
        """The first data row that meets an SQL condition: its number, from 1, and its cells."""
        for rowid, cells in self._top(condition, 1):
            return self.query(f"SELECT count(*) FROM grid WHERE rowid <= {rowid}")[0][0], cells
        return None

    def find(self, name: str) -> str:
        """The column that `name` means, whatever its letter case."""
        matches = self._folded.get(fold(name), [])
        if name in matches or len(matches) == 1:
            return name if name in matches else matches[0]
        problem = f"{len(matches)} columns are" if matches else "No column is"
        unnamed = any(column == f"column{i + 1}" for i, column in enumerate(self.names))
        hint = " If the header was missed, pass --header or --skip." if unnamed else ""
        raise ValueError(f"{problem} named {name!r}; the table has {listing(self.names)}.{hint}")

    def find_all(self, lists: Iterable[str]) -> list[str]:
        """The columns named in comma-separated lists. A name may hold commas itself."""
        parts = [[text] if fold(text) in self._folded else text.split(",") for text in lists]
        return list(dict.fromkeys(self.find(name) for names in parts for name in names))

    def as_numbers(self, cells: list[str]) -> np.ndarray:
        """Each cell's value under either decimal mark, or NaN."""
        value = f"coalesce({number_in('cell', '.')}, {number_in('cell', ',')}, 'nan')"
        sql = f"SELECT [{value} FOR cell IN ?::VARCHAR[]]"
        return np.array(self.database.execute(sql, [cells]).fetchall()[0][0])

    def _missing(self, words: Iterable[str]) -> set[str]:
        return {*words, *(word.strip().lower() for word in self.dialect.missing)}

    def _top(self, condition: str = "true", limit: int = _ROWS_SEEN) -> list[tuple[int, list[str]]]:
        rows = self.rows("rowid, *", condition, limit).fetchall()
        return [(rowid, [cell for cell in cells if cell is not None]) for rowid, *cells in rows]

    def _drop_blank_rows(self) -> None:
        [(dropped,)] = self.query(f"DELETE FROM grid WHERE concat({', '.join(self._cells)}) = ''")
        if dropped:
            self.notes.append(f"Skipped {count(dropped, 'row')} with every cell empty.")

    def _drop_titles(self) -> tuple[int, list[str]]:
        """Remove the lines above the table. Returns its width and the last of them."""
        top = self._top()
        if not top:
            raise ValueError("The table has no rows: every cell is empty.")
        body = [cells for _, cells in top[len(top) // 2 :]]
        widths = Counter(map(len, body))
        width = max(widths, key=lambda width: (widths[width], width))
        # Some programs end each row with a separator, but not the header.
        needed = width - all(not cells[-1] for cells in body)
        title: list[str] = []
        for rowid, cells in top[:-1]:
            filled = [cell for cell in cells if cell]
            # A spreadsheet pads its title to the table's width. A pandas Series has `,name`.
            short = len(cells) < needed or (len(filled) == 1 and needed > 1 + (not cells[0]))
            marked = cells[0].startswith(("# ", "% ")) and (short or len(cells) != width)
            comment = marked or (self.separator == " " and cells[0] in ("#", "%"))
            if not comment and (not short or np.isfinite(self.as_numbers(filled[:1])[0])):
                break
            self.query(f"DELETE FROM grid WHERE rowid = {rowid}")
            self.notes.append(f"Skipped a line above the table: {' '.join(filled)[:60]!r}.")
            title = [] if comment else cells
        return width, title

    def _take_header(self, width: int, title: list[str]) -> list[str]:
        """Remove the header and return its cells, which are empty for a column with no name."""
        (rowid, cells), *below = self._top()
        self.has_header = self.dialect.header
        if self.has_header is None:
            rows = [cells, *(row[: len(cells)] for _, row in below if len(row) >= len(cells))]
            top = np.array(rows, dtype=object)
            values = self.as_numbers(top.ravel().tolist()).reshape(top.shape)
            self.has_header = is_header(top, values, self._missing(MISSING_NUMBER))
            if title and not self.has_header:
                # R's write.table puts nothing in the header for its row names.
                from_r = self.separator.isspace() and 1 < len(title) == width - 1
                if from_r and are_row_names(top[:, 0], values[:, 0]):
                    self.has_header = True
                    self.notes[-1] = "The header is one name short, so column1 names the rows."
                    return ["", *title]
                raise ValueError(
                    f"The line {listing(title, 4)} names fewer than the {width} columns that "
                    f"{self.separator!r} separates below it. If it is a title, pass --no-header; "
                    "otherwise name every column, or pass --delimiter."
                )
        if not self.has_header:
            self.notes.append(f"No header: the columns are named column1 to column{width}.")
            return [""] * width
        self.query(f"DELETE FROM grid WHERE rowid = {rowid}")
        while len(cells) > width and not cells[-1]:
            cells.pop()
        return cells

    def _refuse_ragged_rows(self) -> None:
        width = len(self.names)
        extra = ", ".join(["''", *self._cells[width:]])
        ragged = f"{self._cells[width - 1]} IS NULL OR concat({extra}) != ''"
        if found := self.first(ragged):
            row, cells = found
            raise ValueError(
                f"Data row {row} ({listing(cells, 4)}) has {count(len(cells), 'cell')}, and "
                f"the table has {count(width, 'column')} separated by {self.separator!r}. Mend or "
                "remove that row, or pass --delimiter or --skip."
            )

    def _refuse_footer(self) -> None:
        [(_, last)] = self._top("rowid = (SELECT max(rowid) FROM grid)")
        filled = [(column, cell) for column, cell in zip(self._cells, last, strict=False) if cell]
        lone = len(filled) == 1 and len(self.names) > 2 and self.n_rows > 1
        for column, cell in filled:
            total = cell.lower().rstrip(":") in _TOTALS
            if not (total or (lone and " " in cell)):
                continue
            same = f"SELECT count(*) FROM grid WHERE lower({column}) = lower(?)"
            if self.database.execute(same, [cell]).fetchall() != [(1,)]:
                continue
            if total:
                raise ValueError(f"The last row holds {cell!r}, so it sums the others; remove it.")
            raise ValueError(
                f"The last row holds only {cell[:40]!r}. Remove it if it is a footnote, or write "
                "NA in its empty cells."
            )
