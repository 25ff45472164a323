"""The table in which every format meets: named columns of text or of stored values."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pandas as pd

from qnn.tables.wording import fold, listing

TEXT = "string[pyarrow]"
MISSING_TEXT = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
MISSING_NUMBER = MISSING_TEXT | {"none"}
# 1.234 is a thousand times larger where the point separates thousands.
AMBIGUOUS_NUMBER = r"[^0-9]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]*"
# What pandas, readr and Parquet call an index that has no name.
_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1|__index_level_\d+__")
_DEFUSED_FORMULA = r"^'([=+@-])"  # As `output` writes it.


@dataclass(frozen=True)
class Dialect:
    """What the user's options say of a file. None leaves the matter to the file."""

    charset: str = "utf-8"
    sheet: str | None = None
    skip: int = 0
    skip_footer: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()


class Table:
    """A file's data rows, in order, under their column names.

    Attributes:
        cells: The columns. Text is trimmed, and "" where empty. What the format stores as
            numbers, dates or categories stays so.
        names: The columns' names; column1, column2, … where the file gives none.
        header_guessed: Whether the names are a first row that only looks like a header.
        index: The columns in which pandas or R wrote the names of the rows.
        separator: The separator of a delimited file, else None.
        categorical: The columns that the user wants read as categories.
        numeric: The columns that the user wants read as numbers.
        spellings: How each column that has been read was written, for a model to remember.
        sure_marks: The decimal marks that some column leaves no doubt of, once they are needed.
        notes: What the user should be told about how the file was read.
    """

    def __init__(
        self, cells: pd.DataFrame, dialect: Dialect, notes: list[str], separator: str | None = None
    ) -> None:
        self.dialect, self.notes, self.separator = dialect, notes, separator
        header = [re.sub(_DEFUSED_FORMULA, r"\1", str(name).strip()) for name in cells.columns]
        self.has_header, self.header_guessed = any(header), False
        self.names = [name or f"column{i + 1}" for i, name in enumerate(header)]
        self.index = [name for name in self.names if _INDEX.fullmatch(name)]
        if self.has_header and not header[0]:
            self.index.append(self.names[0])
        if twice := [name for name, times in Counter(self.names).items() if times > 1]:
            raise ValueError(
                f"Two columns are named {twice[0]!r}. Rename one, or pass --no-header if the "
                "first row is data, or --skip if the header is further down."
            )
        self.n_rows = len(cells)
        if cells.empty:
            raise ValueError("The table has no rows.")
        cleaned = (_cleaned(column, dialect.decimal or ".") for _, column in cells.items())
        self.cells = dict(zip(self.names, cleaned, strict=True))
        self._folded: dict[str, list[str]] = {}
        for name in self.names:
            self._folded.setdefault(fold(name), []).append(name)
        self.categorical = self.find_all(dialect.categorical)
        self.numeric = self.find_all(dialect.numeric)
        if both := set(self.categorical) & set(self.numeric):
            raise ValueError(f"{listing(both)} cannot be both --categorical and --numeric.")
        self.spellings: dict[str, Any] = {}
        self.sure_marks: set[str] | None = None

    def stores_numbers(self, name: str) -> bool:
        """Whether the format holds the column as numbers, so that nothing is left to parse."""
        return pd.api.types.is_any_real_numeric_dtype(self.cells[name])

    def stores_categories(self, name: str) -> bool:
        """Whether the format declares the column to be a category."""
        return isinstance(self.cells[name].dtype, pd.CategoricalDtype)

    def text(self, name: str) -> pd.Series:
        """The column's cells as a delimited file would have them."""
        cells = self.cells[name]
        if cells.dtype == TEXT:
            return cells
        text = cells.astype(TEXT).fillna("")
        return text.str.removesuffix(".0") if self.stores_numbers(name) else text

    def missing_words(self, usual: Iterable[str]) -> list[str]:
        """The words, in lower case, that stand for no value: `usual` and the user's own."""
        return sorted({*usual, *(word.strip().lower() for word in self.dialect.missing)})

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


def spell_number(value: Any, mark: str) -> str:
    """A stored number as text that can be read only one way."""
    text = str(value).removesuffix(".0").replace(".", mark)
    return text + "0" if re.fullmatch(AMBIGUOUS_NUMBER, text) else text


def _cleaned(column: pd.Series, mark: str) -> pd.Series:
    if column.dtype == object:
        column = column.map(lambda cell: None if isinstance(cell, str) and not cell else cell)
        column = column.convert_dtypes()
    if column.dtype == object:  # It holds values of several types, such as numbers and "NA".
        column = column.map(
            lambda cell: (
                spell_number(cell, mark) if isinstance(cell, float | Decimal) else str(cell)
            ),
            na_action="ignore",
        ).astype(TEXT)
    if isinstance(column.dtype, pd.Float64Dtype):  # pandas writes a decimal comma only in NumPy's.
        return column.astype(float)
    if not isinstance(column.dtype, pd.StringDtype):
        return column
    text = column.astype(TEXT).fillna("").str.strip()
    if text.str.startswith("'").any():
        return text.str.replace(_DEFUSED_FORMULA, r"\1", regex=True)
    return text
