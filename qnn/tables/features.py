"""Which of a table's columns are features."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from qnn.errors import TooLargeError
from qnn.tables import columns, limits
from qnn.tables.columns import FEW_VALUES, Values
from qnn.tables.table import Table
from qnn.tables.wording import count

_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|(nov|dec)(ember)?)"
)
_DATE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}(\b|T)|\d{4}-[01]\d$|(\d+ days?,? )?\d\d?:\d\d:\d\d"
    rf"|\d\d?[ .-]+{_MONTH}\W+\d|{_MONTH}\W+\d",
    re.IGNORECASE,
)
_DATE_NAME = re.compile(r"(^|[\W_])(date|datetime|timestamp)$", re.IGNORECASE)
_TIME_NAME = re.compile(r"(^|[\W_])(t|time|elapsed|seconds|secs?|ms)($|[\W_])", re.IGNORECASE)
ID_NAME = re.compile(r"(?i:(^|[\W_])id|^(index|row|rownames|no\.?|nr\.?|#))$|[a-z]I[dD]$")
_RESULT_NAME = re.compile(r"(split|prediction|P\(.*\))_*")  # What --output adds.
_UNIX_SECONDS = (6e8, 2.3e9)  # From 1989 to 2042.
_ROWS_PER_VALUE = 5  # What text of more than FEW_VALUES values needs, to be a category.
# Fewer rows than these count up, or are in order, by chance.
_FEWEST_COUNTING, _FEWEST_SORTED, _FEWEST_SHUFFLED = 5, 10, 20


def choose(
    table: Table,
    chosen: Iterable[str] = (),
    excluded: Iterable[str] = (),
    target: str | None = None,
    y: Values | None = None,
) -> pd.DataFrame:
    """The chosen columns, or else all that make sense. The notes name these and the others.

    Args:
        table: The table.
        chosen: The only columns to use, if any.
        excluded: Columns not to use.
        target: The column to predict or to compare with, which is no feature.
        y: Its values, if the model is to predict them.
    """
    asked = table.find_all(chosen)
    if target in asked:
        raise ValueError(f"The target {target!r} cannot be among --features too.")
    forced = {*asked, *table.categorical, *table.numeric}
    unwanted = {target, *table.find_all(excluded)}
    names = [name for name in asked or table.names if name not in unwanted]
    kept, left_out = {}, []
    for name in names:
        values = columns.read(table, name)
        if pd.isna(values).all():
            reason = "empty"
        elif name in forced:
            reason = ""
        elif _RESULT_NAME.fullmatch(name) and {"split", "prediction"} <= set(table.names):
            reason = "an earlier run's result"  # It would give the target away.
        elif isinstance(values, pd.Categorical):
            reason = _why_not_a_category(values, y, table.stores_categories(name))
        else:
            reason = _why_not_a_quantity(table, name, values, y, alone=len(names) == 1)
        if reason:
            left_out.append(f"{name!r} ({reason})")
        elif isinstance(values, pd.Categorical):
            kept[name] = columns.categories(table, name, values)
        else:
            kept[name] = values
    note = f"Left out {', '.join(left_out)}; --features chooses columns." if left_out else ""
    if not kept:
        raise ValueError(f"The table has no feature columns. {note}".strip())
    if table.dialect.skip_footer is None:
        _refuse_sums([values for values in kept.values() if isinstance(values, np.ndarray)])
    if note:
        table.notes.append(note)
    return frame(table, kept)


def frame(table: Table, features: dict[str, Values]) -> pd.DataFrame:
    """The features as one frame within the size limit. The notes list them and their gaps."""
    width = sum(len(getattr(values, "categories", [0])) for values in features.values())
    if width * table.n_rows > limits.MAX_CELLS:
        raise TooLargeError(
            f"{table.n_rows:,} rows of {width:,} features are over the limit of "
            f"{limits.MAX_CELLS:,} numbers; use fewer rows, or fewer columns with --features."
        )
    described = (_described(table, name, values) for name, values in features.items())
    table.notes.append(f"Features: {', '.join(described)}.")
    gaps = {name: int(pd.isna(values).sum()) for name, values in features.items()}
    if total := sum(gaps.values()):
        where = ", ".join(f"{name!r} {number:,}" for name, number in gaps.items() if number)
        table.notes.append(
            f"{count(total, 'missing cell')} ({where}): a number takes the training rows' median, "
            "and in a category 'missing' is one more value."
        )
    return pd.DataFrame(features, copy=False)


def _described(table: Table, name: str, values: Values) -> str:
    if isinstance(values, pd.Categorical):
        return f"{name!r} (category)"
    return f"{name!r} (100% is read as 1)" if table.spellings[name].unit == "%" else repr(name)


def _why_not_a_category(values: pd.Categorical, y: Values | None, declared: bool) -> str:
    levels, n_rows = values.categories, values.notna().sum()
    if all(_DATE.match(level) for level in levels[:FEW_VALUES]):
        # Dates that start with the year sort as text. For others, the rows' order must do.
        order = values.codes if levels[0][:4].isdecimal() else np.arange(len(values))
        return _with_warning("dates", order, y)
    if len(levels) == 1:
        return "one value"
    many = min(limits.MAX_CATEGORIES, n_rows if declared else n_rows / _ROWS_PER_VALUE)
    if len(levels) <= max(2, min(FEW_VALUES, n_rows / 2), many):
        return ""
    if all(map(str.isdecimal, levels)):
        return "codes with leading zeros, unless named in --numeric"
    return f"free text, such as {levels[0][:20]!r}"


def _why_not_a_quantity(
    table: Table, name: str, values: np.ndarray, y: Values | None, alone: bool
) -> str:
    known = values[~np.isnan(values)]
    whole, steps = not (known % 1).any(), np.diff(known)
    if _DATE_NAME.search(name):
        return _with_warning("dates", values, y)
    if whole and (name in table.index or (ID_NAME.search(name) and pd.Index(known).is_unique)):
        return _with_warning("row numbers", values, y)
    spelling = table.spellings[name]
    if len(known) < _FEWEST_COUNTING or spelling.unit or not steps.any():
        return ""
    steady = bool((steps >= 0).all() or (steps <= 0).all())
    in_order = steady and len(known) >= _FEWEST_SORTED and bool(np.mean(steps != 0) > 0.5)
    kind = "times" if _are_unix_times(known, steady) else ""
    if whole and _are_serial_numbers(known, steps, in_order):
        kind = "row numbers"
    # In a file that is sorted by class, any rising code gives the class away.
    rising_code = in_order and (whole or _TIME_NAME.search(name))
    suspect = kind or (rising_code and isinstance(y, pd.Categorical))
    if suspect and not alone and _explains(values, y):
        raise ValueError(
            f"Column {name!r} may only order the rows, yet the target follows it. Pass --exclude "
            f"{name} if it holds {kind or 'codes or times'} that new rows will not share, or "
            f"--numeric {name} (or name it in --features) if it is a feature."
        )
    if kind and not alone:
        return kind
    if kind or in_order:
        table.notes.append(f"{name!r} orders the rows; pass --exclude {name} if it is no feature.")
    return ""


def _are_serial_numbers(known: np.ndarray, steps: np.ndarray, in_order: bool) -> bool:
    """Whether whole numbers count the rows, even if some were deleted or all were shuffled."""
    if in_order:
        return np.median(abs(steps)) == 1
    complete = np.ptp(known) == len(known) - 1 and pd.Index(known).is_unique
    return complete and ((steps == 1).all() or len(known) >= _FEWEST_SHUFFLED)


def _are_unix_times(known: np.ndarray, steady: bool) -> bool:
    """Whether numbers are sorted, or close together, where seconds since 1970 would be."""
    first, last = _UNIX_SECONDS
    for seconds in (known / per_second for per_second in (1, 1e3, 1e6, 1e9)):
        if first < seconds.min() and seconds.max() < last:
            return steady or np.ptp(seconds) < seconds.min() / 10
    return False


def _explains(order: np.ndarray, y: Values | None) -> bool:
    """Whether the target drifts along `order`, or is alike in rows that are neighbours in it."""
    if y is None:
        return False
    target = np.where(y.isna(), np.nan, y.codes) if isinstance(y, pd.Categorical) else y
    rows = pd.DataFrame({"order": order, "target": target}).dropna()
    # Shuffled first, so that rows of equal order do not keep the order of the file.
    along = rows.sample(frac=1, random_state=0).sort_values("order")["target"].rank().to_numpy()
    if len(along) < _FEWEST_COUNTING or not np.ptp(along):
        return False
    along = (along - along.mean()) / along.std()
    drift = np.corrcoef(along, np.arange(len(along)))[0, 1]
    likeness = np.mean(along[1:] * along[:-1])
    # Either correlation has a deviation of 1/√n by chance. Under 0.1 it explains next to nothing.
    return max(abs(drift), likeness) > np.clip(3 / np.sqrt(len(along)), 0.1, 0.8)


def _with_warning(reason: str, order: np.ndarray, y: Values | None) -> str:
    return f"{reason}, though the target follows them" if _explains(order, y) else reason


def _refuse_sums(quantities: list[np.ndarray]) -> None:
    """Know a row of totals by its numbers, since its label may be in any language, or absent."""
    ends = [(c[-1], np.nan_to_num(c[:-1])) for c in quantities if not np.isnan(c[-1])]
    # A few numbers may add up to the next by chance, and a doubling series always nearly does.
    telling = any(np.count_nonzero(rest) >= 5 and 2 * abs(rest).max() < abs(x) for x, rest in ends)
    # A spreadsheet exports its cells rounded, as it shows them.
    if telling and all(np.isclose(x, rest.sum(), rtol=1e-3, atol=0) for x, rest in ends):
        raise ValueError(
            "The last row's numbers are the sums of the others; pass --skip-footer 1, or "
            "--skip-footer 0 if it is data."
        )
