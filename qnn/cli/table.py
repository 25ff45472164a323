"""Named rows and columns over a grid of cells, with every doubt about its shape refused."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from qnn.cli.reading import Dialect, read_cells
from qnn.cli.wording import count, listing
from qnn.storage.names import fold

# `number` reads a decimal point, with commas or spaces between thousands. A decimal comma is read
# by swapping the two marks first. DuckDB alone would take 1_2 for twelve.
_NUMBER = r"""CREATE MACRO number(cell) AS coalesce(
    CASE WHEN NOT contains(cell, '_') THEN try_cast(cell AS DOUBLE) END,
    CASE WHEN regexp_full_match(cell, '[-+−]?([1-9]\d{0,2}([,\p{Zs}]\d{3})+|\d+)(\.\d*)?')
    THEN try_cast(regexp_replace(replace(cell, '−', '-'), '[,\p{Zs}]', '', 'g') AS DOUBLE) END)"""
MISSING_TEXT = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
MISSING_NUMBER = MISSING_TEXT | {"none"}
_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}
_ROWS_SEEN = 100  # Enough to get past any title and to tell the header from the data.


def number_in(cell: str, mark: str) -> str:
    """SQL for the value of `cell` under the decimal mark, or NULL."""
    return f"number({cell})" if mark == "." else f"number(translate({cell}, '.,', ',.'))"


class Table:
    """A file's data rows, in order, under their column names.

    Attributes:
        names: The columns, as the header spells them; column1, column2, … without a header.
        categorical: The columns that the user wants read as text.
        notes: What the user should be told about how the file was read.
    """

    def __init__(self, text: str, dialect: Dialect, notes: list[str]) -> None:
        self.dialect, self.notes = dialect, notes
        self.database, self.separator = read_cells(text, dialect.delimiter)
        self.database.execute(_NUMBER)
        self._cells = [name for name, *_ in self.query("DESCRIBE grid")]
        self._drop_blank_rows()
        self.names = self._take_header(*self._drop_titles())
        self._folded: dict[str, list[str]] = {}
        for name in self.names:
            self._folded.setdefault(fold(name), []).append(name)
        [(self.n_rows,)] = self.query("SELECT count(*) FROM grid")
        if not self.n_rows:
            raise ValueError("The table has a header and no rows.")
        self._refuse_ragged_rows()
        self._refuse_totals()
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

    def first(self, condition: str, shown: str) -> tuple[int, Any] | None:
        """The first data row, from 1, that meets an SQL condition, and `shown` in that row."""
        for rowid, value in self.rows(f"rowid, {shown}", condition, 1).fetchall():
            return self.query(f"SELECT count(*) FROM grid WHERE rowid <= {rowid}")[0][0], value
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

    def _top(self) -> list[tuple[int, list[str]]]:
        rows = self.rows("rowid, *", limit=_ROWS_SEEN).fetchall()
        return [(rowid, [cell for cell in cells if cell is not None]) for rowid, *cells in rows]

    def _as_numbers(self, cells: list[str]) -> np.ndarray:
        value = f"coalesce({number_in('cell', '.')}, {number_in('cell', ',')}, 'nan')"
        sql = f"SELECT [{value} FOR cell IN ?::VARCHAR[]]"
        return np.array(self.database.execute(sql, [cells]).fetchall()[0][0])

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
            # A spreadsheet pads its title to the table's width.
            short = len(cells) < needed or (needed > 1 and filled == cells[:1])
            comment = cells[0].startswith(("# ", "% ")) and (short or len(cells) != width)
            if not comment and (not short or np.isfinite(self._as_numbers(cells[:1])[0])):
                break
            self.query(f"DELETE FROM grid WHERE rowid = {rowid}")
            self.notes.append(f"Skipped a line above the table: {' '.join(filled)[:60]!r}.")
            title = [] if comment else cells
        return width, title

    def _take_header(self, width: int, title: list[str]) -> list[str]:
        (rowid, cells), *below = self._top()
        self.has_header = self.dialect.header
        if self.has_header is None:
            rows = [row[: len(cells)] for _, row in below if len(row) >= len(cells)]
            self.has_header = self._is_header(cells, rows)
            if title and not self.has_header:
                raise ValueError(
                    f"The line {listing(title, 4)} names fewer than the {width} columns that "
                    f"{self.separator!r} separates below it. If it is a title, pass --no-header; "
                    "otherwise name every column, or pass --delimiter."
                )
        if not self.has_header:
            self.notes.append(f"No header: the columns are named column1 to column{width}.")
            return [f"column{i + 1}" for i in range(width)]
        self.query(f"DELETE FROM grid WHERE rowid = {rowid}")
        while len(cells) > width and not cells[-1]:
            cells.pop()
        names = [cell or f"column{i + 1}" for i, cell in enumerate(cells)]
        if twice := [name for name, times in Counter(names).items() if times > 1]:
            raise ValueError(
                f"Two columns are named {twice[0]!r}. Rename one, or pass --no-header if the "
                "first row is data."
            )
        return names

    def _is_header(self, cells: list[str], rows: list[list[str]]) -> bool:
        values = self._as_numbers([cell for row in (cells, *rows) for cell in row])
        first, below = values[: len(cells)], values[len(cells) :].reshape(-1, len(cells))
        numeric = ~np.isnan(first)
        seen = {cell for row in rows for cell in row}
        missing = MISSING_NUMBER | {word.lower() for word in self.dialect.missing}
        words = ~numeric & [cell.lower() not in missing for cell in cells]
        over_numbers = (words & (2 * np.isfinite(below).sum(axis=0) > len(rows))).any()
        if not numeric.any():
            return bool(over_numbers or not seen.intersection(np.array(cells)[words]))
        # Columns are often named 0, 1, 2 or 2019, 2020.
        counts_up = numeric.sum() > 1 and (np.diff(first[numeric]) == 1).all()
        new_word = not seen.issuperset(np.array(cells)[words])
        if counts_up and first[numeric][0] == 0 and new_word:
            return True
        lead = below[:, numeric.argmax()]
        fractions = (lead[np.isfinite(lead)] % 1).any() and not first[numeric][0] % 1
        if over_numbers or (counts_up and fractions):
            raise ValueError(
                f"The first row ({listing(cells, 6)}) may be column names or data. Pass --header "
                "or --no-header, or --skip to pass over it."
            )
        return False

    def _refuse_ragged_rows(self) -> None:
        width = len(self.names)
        extra = ", ".join(["''", *self._cells[width:]])
        present = ", ".join(self._cells)
        ragged = f"{self._cells[width - 1]} IS NULL OR concat({extra}) != ''"
        if found := self.first(ragged, f"[{present}]"):
            cells = [cell for cell in found[1] if cell is not None]
            raise ValueError(
                f"Data row {found[0]} ({listing(cells, 4)}) has {count(len(cells), 'cell')}, and "
                f"the table has {count(width, 'column')} separated by {self.separator!r}. Mend or "
                "remove that row, or pass --delimiter or --skip."
            )

    def _refuse_totals(self) -> None:
        [last] = self.query("SELECT * FROM grid WHERE rowid = (SELECT max(rowid) FROM grid)")
        for column, cell in zip(self._cells, last, strict=True):
            word = (cell or "").lower().rstrip(":")
            same = f"SELECT count(*) FROM grid WHERE rtrim(lower({column}), ':') = '{word}'"
            if word in _TOTALS and self.query(same) == [(1,)]:
                raise ValueError(f"The last row holds {cell!r}, so it sums the others; remove it.")
