"""What a column holds: numbers, categories, or something that is no feature."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from qnn.errors import TooLargeError
from qnn.tables import numeric
from qnn.tables.limits import MAX_CATEGORIES, MAX_CELLS
from qnn.tables.names import fold
from qnn.tables.table import MISSING_NUMBER, MISSING_TEXT, Table
from qnn.tables.wording import count, listing

FEW_VALUES = 20
_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|(nov|dec)(ember)?)"
)
_DATE = re.compile(
    rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}\b|\d{{4}}-[01]\d$|\d\d?[ .-]+{_MONTH}\W+\d|{_MONTH}\W+\d",
    re.IGNORECASE,
)
_DATE_NAME = re.compile(r"(^|[\W_])(date|datetime|timestamp)$", re.IGNORECASE)
ID_NAME = re.compile(r"(?i:(^|[\W_])id|^(index|row|no\.?|nr\.?|#))$|[a-z]I[dD]$")


def numbers(table: Table, name: str) -> np.ndarray:
    """The column as floats, NaN where missing. Any other word in it is an error."""
    values = numeric.plain(table, name)
    return numeric.Written(table, name).numbers() if values is None else values


def text(table: Table, name: str, missing: Iterable[str] = MISSING_TEXT) -> pd.Categorical:
    """The column as written, with missing cells marked."""
    cell = table.cell(name)
    [cells] = table.values(f"CASE WHEN {table.is_missing(name, missing)} THEN '' ELSE {cell} END")
    values = pd.Categorical(cells)
    return values.remove_categories("") if "" in values.categories else values


def read(table: Table, name: str) -> np.ndarray | pd.Categorical:
    """The column as numbers if that is what most of it holds, else as text."""
    if name in table.categorical:
        return text(table, name, missing=[""])
    if (values := numeric.plain(table, name)) is not None:
        return values
    written = numeric.Written(table, name)
    return written.numbers() if written.mostly_numbers() else text(table, name)


def refuse_two_spellings(table: Table, names: list[str], values: Iterable[str]) -> None:
    """Refuse values of these columns that differ only in case, spacing or a closing point."""
    if set(names) <= set(table.categorical):
        return
    spellings: dict[str, str] = {}
    for value in values:
        if (other := spellings.setdefault(fold(value).rstrip("."), value)) != value:
            raise ValueError(
                f"Both {other!r} and {value!r} occur in {listing(names)}. Spell them alike, or "
                f"pass --categorical {','.join(names)} if they differ."
            )


def categories(table: Table, name: str, values: pd.Categorical) -> pd.Categorical:
    """`values`, once they are known to be few and each spelled one way."""
    if len(values.categories) > MAX_CATEGORIES:
        raise TooLargeError(
            f"Column {name!r} has {len(values.categories):,} different values, and the limit for "
            f"categories and classes is {MAX_CATEGORIES}."
        )
    refuse_two_spellings(table, [name], values.categories)
    return values


def identifiers(table: Table, name: str) -> pd.Categorical:
    """The column as names of things: whole numbers by value, anything else as written."""
    values = read(table, name)
    if isinstance(values, pd.Categorical):
        return values
    known = values[~np.isnan(values)]
    whole = not (known % 1).any() and (abs(known) < 2**53).all()
    if whole and not table.has(f"regexp_matches({table.cell(name)}, '^0\\d|{numeric.UNIT}')"):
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
    if name in table.index:
        return "row numbers"
    start = known - np.flatnonzero(~np.isnan(values))
    counts_rows = len(known) > 4 and start[0] in (0, 1) and (start == start[0]).all()
    names_rows = ID_NAME.search(name) and len(np.unique(known)) == len(known)
    return "row numbers" if names_rows or (counts_rows and not alone) else None


def _refuse_sums(columns: list[np.ndarray]) -> None:
    """Know a row of totals by its numbers, since its label may be in any language, or absent."""
    ends = [(c[-1], np.nan_to_num(c[:-1])) for c in columns if not np.isnan(c[-1])]
    # A few numbers may add up to the next by chance, and a doubling series always nearly does.
    telling = any(np.count_nonzero(rest) >= 5 and 2 * abs(rest).max() < abs(x) for x, rest in ends)
    # A spreadsheet exports its cells rounded, as it shows them.
    if telling and all(np.isclose(x, rest.sum(), rtol=1e-3, atol=0) for x, rest in ends):
        raise ValueError("The last row's numbers are the sums of the others; remove it.")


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
    _refuse_sums([values for values in kept.values() if isinstance(values, np.ndarray)])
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
