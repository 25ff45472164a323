"""One column of a table as typed values: numbers, a category, or classes."""

import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from qnn.errors import TooLargeError
from qnn.tables import limits, numeric
from qnn.tables.numeric import Spelling, Written
from qnn.tables.table import MISSING_NUMBER, MISSING_TEXT, Table
from qnn.tables.wording import count, fold, listing

type Values = np.ndarray | pd.Categorical
_COMMON_CLASS_ROWS = (5, 20)  # A twentieth of the rows is common, within these bounds.
FEW_VALUES = 20  # As many as a category or a target may have in a table of any length.


def read(table: Table, name: str) -> Values:
    """The column as numbers if that is what it holds, else as text."""
    if name in table.categorical:
        return text(table, name, missing=[""])
    if name in table.numeric or table.stores_numbers(name):
        return numbers(table, name)
    if table.stores_categories(name):
        return text(table, name, missing=[""])
    written = Written(table, name)
    if not written.mostly_numbers():
        return text(table, name)
    # Postcodes and other codes keep their leading zeros. Quantities have none.
    if written.cells.str.isdecimal().all() and written.cells.str.match("0[0-9]").any():
        return text(table, name, MISSING_NUMBER)
    return _checked(table, name, *written.numbers())


def numbers(table: Table, name: str, trained: Spelling | None = None) -> np.ndarray:
    """The column as floats, NaN where missing. Any other word in it is an error.

    Args:
        table: The table.
        name: The column.
        trained: For new rows, how the column was written in training.
    """
    if not table.stores_numbers(name):
        return _checked(table, name, *Written(table, name, trained).numbers())
    values = table.cells[name].to_numpy(float, na_value=np.nan)
    if trained and not np.isnan(values).all():
        numeric.check_unit(table, name, "", trained.unit)
    missing = table.missing_words(trained.missing if trained else MISSING_NUMBER)
    decimal = table.dialect.decimal or ("." if (values != np.floor(values)).any() else None)
    spelling = Spelling(tuple(missing), trained.decimal if trained else decimal, unit="")
    return _checked(table, name, values, spelling)


def without_missing(values: np.ndarray, words: Iterable[str]) -> np.ndarray:
    """`values` with NaN for those that `words` call missing, such as -999."""
    codes = pd.to_numeric([word for word in words if numeric.is_number(word)], errors="coerce")
    return np.where(np.isin(values, codes), np.nan, values)


def _checked(table: Table, name: str, values: np.ndarray, spelling: Spelling) -> np.ndarray:
    if not spelling.unit:
        values = without_missing(values, spelling.missing)
    if (infinite := np.isinf(values)).any():
        raise ValueError(
            f"Column {name!r} is infinite in data row {infinite.argmax() + 1}; correct or empty "
            "that cell."
        )
    table.spellings[name] = spelling
    return values


def text(table: Table, name: str, missing: Iterable[str] = MISSING_TEXT) -> pd.Categorical:
    """The column as written, with one spelling of each accent and missing cells marked."""
    words, cells = table.missing_words(missing), table.text(name)
    codes, values = pd.factorize(cells.mask(cells.str.lower().isin(words)))
    table.spellings[name] = Spelling(tuple(words))
    levels = pd.Categorical([unicodedata.normalize("NFC", value) for value in values.tolist()])
    return levels.take(codes, allow_fill=True)


def refuse_two_spellings(table: Table, names: list[str], values: Iterable[str]) -> None:
    """Refuse values of these columns that differ only in case, spacing or a closing point."""
    if all(name in table.categorical or table.stores_categories(name) for name in names):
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
    if len(values.categories) > limits.MAX_CATEGORIES:
        raise TooLargeError(
            f"Column {name!r} has {len(values.categories):,} different values, and the limit for "
            f"categories and classes is {limits.MAX_CATEGORIES}."
        )
    refuse_two_spellings(table, [name], values.categories)
    return values


def identifiers(table: Table, name: str, values: Values) -> pd.Categorical:
    """A column's `values` as names of things: whole numbers by value, anything else as written."""
    if isinstance(values, pd.Categorical):
        return values
    known = values[~np.isnan(values)]
    exactly_whole = not (known % 1).any() and (abs(known) < 2**53).all()
    if exactly_whole and not table.spellings[name].unit:
        return pd.Categorical(values, np.unique(known).astype(int))
    return text(table, name, MISSING_NUMBER)


def labels(table: Table, name: str) -> pd.Categorical:
    """The column as classes."""
    values = read(table, name)
    if isinstance(values, pd.Categorical):
        _refuse_class_taken_for_missing(table, name, values)
    else:
        known = values[~np.isnan(values)]
        if (known % 1).any() and len(np.unique(known)) > min(FEW_VALUES, len(known) / 2):
            raise ValueError(f"Column {name!r} holds measurements, not classes; use qnn regress.")
    return categories(table, name, identifiers(table, name, values))


def _refuse_class_taken_for_missing(table: Table, name: str, classes: pd.Categorical) -> None:
    """NA is also North America, and sodium. Ask if it is common, or looks like the classes."""
    said = table.missing_words(())
    short_codes = all(len(label) <= 3 and label[0].isupper() for label in classes.categories)
    for word, times in table.text(name)[classes.isna()].value_counts().items():
        common = times >= np.clip(table.n_rows / 20, *_COMMON_CLASS_ROWS)
        if word.isalpha() and word.lower() not in said and (common or short_codes):
            raise ValueError(
                f"{word!r} is in {count(times, 'row')} of {name!r}. Pass --categorical {name} if "
                f"it is a class, or --missing {word} if those rows have none."
            )
