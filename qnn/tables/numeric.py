"""A column's cells as numbers, whichever marks and signs they are written with."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from qnn.tables.table import AMBIGUOUS_NUMBER, MISSING_NUMBER, Table

# Patterns here run in Python and in Arrow, so they use only what both understand.
UNIT = "[%$¢£¤¥฿₠-\u20c0＄￥]"  # What a spreadsheet's currency and percent formats add.
_SPACE = " \u00a0\u2009\u202f"
_OTHER_MARK = {".": ",", ",": "."}
_CELLS_SEEN = 40  # Enough to find a column's unit, and to rule out most wrong marks quickly.


@dataclass(frozen=True)
class Spelling:
    """How a column was written. A saved model keeps it, so as to read new rows the same way.

    Attributes:
        missing: The words, in lower case, that stood for no value.
        decimal: The decimal mark, or None if the column did not show it.
        thousands: Whether the other mark separated thousands.
        unit: The currency or percent sign of every cell, "" for none, or None if unknown.
    """

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    thousands: bool = False
    unit: str | None = None


@cache
def _pattern(mark: str, unit: str) -> str:
    """Matches a number with this decimal mark, and with `unit`, a pattern, before or after it."""
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{_OTHER_MARK[mark]}'’{_SPACE}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    sign, gap = "[-+−]?", f"[{_SPACE}]*"
    if not unit:
        return f"(?:{sign}(?:{digits}|(?i:inf|infinity)))"
    return f"(?:(?:{sign}{unit}{gap}|{unit}{gap}{sign}){digits}|{sign}{digits}{gap}{unit})"


ANY_NUMBER = "(?:" + "|".join(_pattern(mark, unit) for mark in ".," for unit in ("", UNIT)) + ")"
# Accountants' negatives and bounds such as <0.5 are no text, though they are not read either.
_NEARLY_A_NUMBER = f"(?:[(<>≤≥~]? ?{ANY_NUMBER}[-)]?)"
is_number = re.compile(ANY_NUMBER).fullmatch


class Written:
    """How a column of text writes its numbers, if it holds any.

    Attributes:
        cells: The cells that are not missing, under their rows' numbers.
        unit: The currency or percent sign that most of them have, or "".
        marks: The decimal marks under which they are all numbers.
    """

    def __init__(self, table: Table, name: str, trained: Spelling | None = None) -> None:
        self.table, self.name, self.trained = table, name, trained
        self.missing = table.missing_words([*MISSING_NUMBER, *(trained.missing if trained else ())])
        text = table.text(name)
        self.cells = text[~text.str.lower().isin(self.missing)]
        first = self.cells.iloc[:_CELLS_SEEN].tolist()
        units = Counter([*re.findall(UNIT, cell), ""][0] for cell in first)
        self.unit = max(units, key=units.__getitem__, default="")
        # A cell without the sign is a stray: 5 among percentages may be 5% or 500%.
        unit = f"[{self.unit}]" if self.unit else ""
        self._patterns = {mark: _pattern(mark, unit) for mark in table.dialect.decimal or ".,"}
        self.marks = [
            mark
            for mark, pattern in self._patterns.items()
            if all(map(re.compile(pattern).fullmatch, first)) and self._fitting(mark).all()
        ]

    def mostly_numbers(self) -> bool:
        """Whether any words in the column are slips among numbers, and not codes or names."""
        if self.marks:
            return True
        times = self.cells.value_counts()
        is_word = ~np.asarray(times.index.str.fullmatch(_NEARLY_A_NUMBER), dtype=bool)
        word_share = times[is_word].sum() / times.sum()
        few_words = is_word.sum() <= 3 or word_share < 0.1
        return bool(few_words and (word_share <= 0.5 or is_word.mean() < 0.5))

    def numbers(self) -> tuple[np.ndarray, Spelling]:
        """The column as floats, NaN where missing. Any other word in it is an error."""
        if not self.marks:
            raise ValueError(self._stray_word())
        if self.trained and len(self.cells):
            check_unit(self.table, self.name, self.unit, self.trained.unit)
        mark = self._decimal_mark()
        plain = self.cells
        if self.unit or mark == "," or plain.str.contains("[^-+.0-9eE]").any():
            plain = plain.str.replace("−", "-").str.replace(f"[^-+0-9a-zA-Z{mark}]", "", regex=True)
            plain = plain.str.replace(mark, ".")
        values = np.full(self.table.n_rows, np.nan)
        values[plain.index] = plain.astype("float64[pyarrow]").to_numpy(float)
        decimals, thousands = self._has(mark), self._has(_OTHER_MARK[mark])
        shown = mark if decimals or thousands else self.table.dialect.decimal
        spelling = Spelling(tuple(self.missing), shown, thousands, self.unit)
        return values / (100 if self.unit == "%" else 1), spelling

    def _has(self, mark: str) -> bool:
        return bool(self.cells.str.contains(mark, regex=False).any())

    def _fitting(self, mark: str) -> pd.Series:
        return self.cells.str.fullmatch(self._patterns[mark])

    def _stray_word(self) -> str:
        strays = min((self.cells[~self._fitting(mark)] for mark in self._patterns), key=len)
        row, unit = strays.index[0], f" with {self.unit}" if self.unit else ""
        remedy = "" if self.trained else ", or name the column in --categorical or --exclude"
        message = (
            f"Column {self.name!r} should hold numbers{unit}, but data row {row + 1} has "
            f"{strays[row][:40]!r}. Correct it, or count it as missing with --missing WORD{remedy}."
        )
        cells = [str(column[row]) for column in self.table.cells.values()]
        if len(cells) > 1 and not any(map(is_number, cells)):
            message += " If that row is the header, pass --skip; if it is no data, remove it."
        return message

    def _decimal_mark(self) -> str:
        table, trained = self.table, self.trained
        if len(self.marks) == 1:
            return self.marks[0]
        ambiguous = self.cells[self.cells.str.fullmatch(f"(?:{AMBIGUOUS_NUMBER})")]
        if ambiguous.empty:
            return "."
        # 1.234 and 1,234 can be read both ways, so the training file or the other columns decide.
        row, cell, sure = ambiguous.index[0], ambiguous.iloc[0], sure_marks(table)
        if trained and trained.decimal and (trained.thousands or trained.decimal in cell):
            if trained.decimal in sure or not sure:
                return trained.decimal
        elif len(sure) == 1:
            return min(sure)
        elif not (trained or sure or table.separator == ";" or self._has(",")):
            if table.separator != ",":
                table.notes.append(
                    f"In {self.name!r}, {cell} was read with a decimal point; pass --decimal , if "
                    "its points separate thousands."
                )
            return "."
        raise ValueError(
            f"Column {self.name!r}, data row {row + 1}: the mark in {cell!r} may be a decimal mark "
            "or separate thousands. Pass --decimal . or --decimal , to say which is the decimal "
            "mark."
        )


def check_unit(table: Table, name: str, unit: str, trained: str | None) -> None:
    """Refuse new rows whose unit may put them on another scale than the training rows."""
    agrees = unit == trained or ("%" not in (unit, trained) and not (unit and trained))
    if agrees or name in table.numeric:
        return
    said = "does not say whether it was trained on such numbers"
    if trained is not None:
        said = f"was trained on numbers {f'with {trained}' if trained else 'without it'}"
    raise ValueError(
        f"Column {name!r} has {f'numbers with {unit}' if unit else 'bare numbers'}, and the model "
        f"{said}. Write them as in training, or pass --numeric {name} to take them as they "
        "stand (12 is 12, and 12% is 0.12)."
    )


def sure_marks(table: Table) -> set[str]:
    """The decimal marks that some column of text leaves no doubt of."""
    if table.sure_marks is None:
        texts = (Written(table, name) for name in table.names if not table.stores_numbers(name))
        table.sure_marks = {written.marks[0] for written in texts if len(written.marks) == 1}
    return table.sure_marks
