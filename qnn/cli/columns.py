"""What a column holds: numbers, categories, or something that is no feature."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from qnn.cli.limits import MAX_CATEGORIES, MAX_CELLS
from qnn.cli.table import MISSING_NUMBER, MISSING_TEXT, Table, number_in
from qnn.cli.wording import count, listing
from qnn.errors import TooLargeError
from qnn.storage.names import fold

FEW_VALUES = 20
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}\b|\d{{4}}-[01]\d$|\d\d?[ .-]+{_MONTH}\W+\d|{_MONTH}\W+\d",
    re.IGNORECASE,
)
_DATE_NAME = re.compile(r"(^|[\W_])(date|datetime|timestamp)$", re.IGNORECASE)
_ID_NAME = re.compile(r"(?i:(^|[\W_])id|^(index|row|no\.?|nr\.?|#|unnamed: 0))$|[a-z]I[dD]$")


def _is_missing(table: Table, cell: str, words: Iterable[str]) -> str:
    every = [*words, *(word.strip().lower() for word in table.dialect.missing)]
    quoted = ", ".join("'" + word.replace("'", "''") + "'" for word in every)
    return f"list_contains([{quoted}], lower({cell}))"


def _strays(table: Table, name: str, mark: str) -> str:
    cell = table.cell(name)
    return f"NOT {_is_missing(table, cell, MISSING_NUMBER)} AND {number_in(cell, mark)} IS NULL"


def _marks(table: Table, name: str) -> list[str]:
    """The decimal marks under which every cell of the column is a number or missing."""
    marks = table.dialect.decimal or ".,"
    return [mark for mark in marks if not table.has(_strays(table, name, mark))]


def _decimal_mark(table: Table, name: str, marks: list[str]) -> str:
    cell = table.cell(name)
    differs = f"regexp_matches({cell}, '[.,]') AND {number_in(cell, '.')} != {number_in(cell, ',')}"
    if len(marks) == 1 or not (doubt := table.first(differs, cell)):
        return marks[0]
    # 1.234 and 1,234 can be read both ways, so the other columns decide.
    certain = {fit[0] for other in table.names if len(fit := _marks(table, other)) == 1}
    if len(certain) == 1:
        return certain.pop()
    if not certain and table.separator != ";" and not table.has(f"contains({cell}, ',')"):
        return "."
    raise ValueError(
        f"Column {name!r}, data row {doubt[0]}: the mark in {doubt[1]!r} may be a decimal mark or "
        "separate thousands. Pass --decimal . or --decimal , to say which is the decimal mark."
    )


def _plain_numbers(table: Table, name: str) -> np.ndarray | None:
    """The usual column, in one pass: finite numbers, none of whose points can mark thousands."""
    cell = table.cell(name)
    missing = _is_missing(table, cell, MISSING_NUMBER)
    value = f"CASE WHEN {missing} THEN 'nan'::DOUBLE WHEN NOT contains({cell}, '_')"
    values, dotted, thousands = table.values(
        f"coalesce({value} THEN try_cast({cell} AS DOUBLE) END, 'inf'::DOUBLE)",
        f"contains({cell}, '.')",
        f"{cell} LIKE '%.___' AND {cell} NOT LIKE '0%'",
    )
    doubtful = table.dialect.decimal == "," or (dotted.any() and thousands[dotted].all())
    return None if doubtful or np.isinf(values).any() else values


def numbers(table: Table, name: str, marks: list[str] | None = None) -> np.ndarray:
    """The column as floats, NaN where missing. Any other word in it is an error."""
    cell = table.cell(name)
    if not marks and (values := _plain_numbers(table, name)) is not None:
        return values
    marks = marks or _marks(table, name)
    if not marks:
        strays = [_strays(table, name, mark) for mark in table.dialect.decimal or ".,"]
        fewest = min(strays, key=lambda sql: table.query(f"SELECT count_if({sql}) FROM grid"))
        row, word = table.first(fewest, cell) or (0, "")
        raise ValueError(
            f"Column {name!r} should hold numbers, but data row {row} has {word[:40]!r}. Correct "
            "it, count it as missing with --missing WORD, or name the column in --categorical or "
            "--exclude."
        )
    value = number_in(cell, _decimal_mark(table, name, marks))
    missing = _is_missing(table, cell, MISSING_NUMBER)
    [values] = table.values(f"CASE WHEN {missing} THEN 'nan'::DOUBLE ELSE {value} END")
    if np.isinf(values).any():
        row = np.isinf(values).argmax() + 1
        raise ValueError(
            f"Column {name!r} is infinite in data row {row}; correct or empty that cell."
        )
    return values


def text(table: Table, name: str, missing: Iterable[str] = MISSING_TEXT) -> pd.Categorical:
    """The column as written, with missing cells marked."""
    cell = table.cell(name)
    [cells] = table.values(f"CASE WHEN {_is_missing(table, cell, missing)} THEN '' ELSE {cell} END")
    values = pd.Categorical(cells)
    return values.remove_categories("") if "" in values.categories else values


def read(table: Table, name: str) -> np.ndarray | pd.Categorical:
    """The column as numbers if that is what most of it holds, else as text."""
    if name in table.categorical:
        return text(table, name, missing=[""])
    if (values := _plain_numbers(table, name)) is not None:
        return values
    if marks := _marks(table, name):
        return numbers(table, name, marks)
    cell = table.cell(name)
    [(by_cell, by_value)] = table.query(
        f"""SELECT sum(times * numeric) / sum(times), avg(numeric) FROM (
            SELECT count(*) AS times, (coalesce({number_in(cell, ".")}, {number_in(cell, ",")})
                IS NOT NULL)::INTEGER AS numeric
            FROM grid WHERE NOT {_is_missing(table, cell, MISSING_NUMBER)} GROUP BY {cell})"""
    )
    return numbers(table, name) if max(by_cell, by_value) >= 0.5 else text(table, name)


def categories(table: Table, name: str, values: pd.Categorical) -> pd.Categorical:
    """`values`, once they are known to be few and each spelled one way."""
    if len(values.categories) > MAX_CATEGORIES:
        raise TooLargeError(
            f"Column {name!r} has {len(values.categories):,} different values, and the limit for "
            f"categories and classes is {MAX_CATEGORIES}."
        )
    spellings: dict[str, str] = {}
    for value in values.categories:
        other = spellings.setdefault(fold(value).rstrip("."), value)
        if other != value and name not in table.categorical:
            raise ValueError(
                f"Column {name!r} has both {other!r} and {value!r}. Spell them alike, or name the "
                "column in --categorical if they differ."
            )
    return values


def identifiers(table: Table, name: str) -> pd.Categorical:
    """The column as names of things: whole numbers by value, anything else as written."""
    values = read(table, name)
    if isinstance(values, pd.Categorical):
        return values
    known = values[~np.isnan(values)]
    whole = not (known % 1).any() and (abs(known) < 2**53).all()
    if whole and not table.has(f"regexp_matches({table.cell(name)}, '^0\\d')"):
        return pd.Categorical(values, np.unique(known).astype(int))
    return text(table, name, MISSING_NUMBER)


def labels(table: Table, name: str) -> pd.Categorical:
    """The column as classes."""
    values = read(table, name)
    if isinstance(values, np.ndarray):
        known = values[~np.isnan(values)]
        if (known % 1).any() and len(np.unique(known)) > min(FEW_VALUES, len(known) / 2):
            raise ValueError(f"Column {name!r} holds measurements, not classes; use qnn regress.")
    return categories(table, name, identifiers(table, name))


def _why_no_feature(
    table: Table, name: str, values: np.ndarray | pd.Categorical, alone: bool
) -> str | None:
    known = values[~pd.isna(values)]
    if not len(known):
        return "empty"
    if isinstance(values, pd.Categorical):
        levels = values.categories
        if all(_DATE.match(level) for level in levels[:FEW_VALUES]):
            return "dates"
        if len(levels) == 1:
            return "one value"
        return "free text" if len(levels) > max(2, min(FEW_VALUES, len(known) / 2)) else None
    if _DATE_NAME.search(name):
        return "dates"
    if (known % 1).any():
        return None
    start = known - np.flatnonzero(~np.isnan(values))
    counts_rows = len(known) > 4 and start[0] in (0, 1) and (start == start[0]).all()
    unnamed = name == "column1" and table.has_header  # As pandas and R write their index.
    names_rows = (_ID_NAME.search(name) or unnamed) and len(np.unique(known)) == len(known)
    return "row numbers" if names_rows or (counts_rows and not alone) else None


def features(
    table: Table, chosen: Iterable[str], excluded: Iterable[str], target: str | None
) -> pd.DataFrame:
    """The chosen columns, or else all that make sense. The others are named in the notes."""
    asked = table.find_all(chosen)
    if target in asked:
        raise ValueError(f"The target {target!r} cannot be among --features too.")
    forced = {*asked, *table.categorical}
    unwanted = {target, *table.find_all(excluded)}
    names = [name for name in asked or table.names if name not in unwanted]
    kept, left_out = {}, []
    for name in names:
        values = read(table, name)
        reason = _why_no_feature(table, name, values, alone=len(names) == 1)
        if reason == "empty" or (reason and name not in forced):
            left_out.append(f"{name!r} ({reason})")
        else:
            is_text = isinstance(values, pd.Categorical)
            kept[name] = categories(table, name, values) if is_text else values
    note = f"Left out {', '.join(left_out)}; --features chooses columns." if left_out else ""
    if not kept:
        raise ValueError(f"The table has no feature columns. {note}".strip())
    if note:
        table.notes.append(note)
    if named := [name for name, values in kept.items() if isinstance(values, pd.Categorical)]:
        table.notes.append(f"Categories: {listing(named)}.")
    return frame(table, kept)


def frame(table: Table, columns: dict[str, np.ndarray | pd.Categorical]) -> pd.DataFrame:
    """Feature columns as one frame, within the size limit and with missing cells counted."""
    width = sum(len(getattr(values, "categories", [0])) for values in columns.values())
    if width * table.n_rows > MAX_CELLS:
        raise TooLargeError(
            f"{table.n_rows:,} rows of {width:,} features are over the limit of {MAX_CELLS:,} "
            "numbers; use fewer rows, or fewer columns with --features."
        )
    gaps = {name: int(pd.isna(values).sum()) for name, values in columns.items()}
    if total := sum(gaps.values()):
        where = ", ".join(f"{name!r} {number:,}" for name, number in gaps.items() if number)
        table.notes.append(
            f"{count(total, 'missing cell')} ({where}): a number takes the training rows' median, "
            "and in a category 'missing' is one more value."
        )
    return pd.DataFrame(columns, copy=False)
