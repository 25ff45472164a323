"""From a table's columns to the matrix that a model takes."""

import re
import unicodedata
import warnings
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from qnn.tables import columns
from qnn.tables.numeric import Spelling
from qnn.tables.table import Dialect, Table
from qnn.tables.wording import fold

_MISSING = ""


class Preparation(TransformerMixin, BaseEstimator):
    """Fills missing cells and turns categories into 0/1 columns, as learnt from training rows.

    A model saved by a command is `Pipeline([("prepare", Preparation(...)), ("model", ...)])`.
    A DataFrame's columns are matched by name, in any order and letter case, and the others are
    ignored. An array's columns are taken in the order of `feature_names_in_`.

    A missing number becomes the training median. In a category, missing is one more value. A
    value that training never saw gets each value's share of the training rows, with a warning.

    Args:
        standardize: Scale each numeric column to mean 0 and variance 1.
        drop_first: Leave out each category's first value, which an intercept stands for.

    Attributes:
        columns_: For each numeric column its `fill`, `mean` and `scale`, and for each other
            its `levels` and their `shares`. A command adds each column's `spelling` in its file:
            decimal mark, unit and words for no value. New rows are then read the same way.

    Example:
        >>> table = pd.DataFrame({"mass": [1.0, None, 3.0], "sex": ["f", "m", "f"]})
        >>> qnn.Preparation().fit_transform(table)[1]
        array([2., 0., 1.])
    """

    def __init__(self, standardize: bool = False, drop_first: bool = False) -> None:
        self.standardize = standardize
        self.drop_first = drop_first

    def fit(self, X: Any, y: Any = None) -> Preparation:
        table = pd.DataFrame(X).infer_objects()
        self.feature_names_in_ = np.array([str(name) for name in table.columns], dtype=object)
        self.n_features_in_ = table.shape[1]
        self.columns_ = [self._learn(column) for _, column in table.items()]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The prepared matrix, with one row for each row of `X`."""
        check_is_fitted(self)
        blocks = [
            self._indicators(column, rule) if "levels" in rule else self._numbers(column, rule)
            for column, rule in zip(self._match(X), self.columns_, strict=True)
        ]
        return np.column_stack(blocks)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A numeric column's own name, and `name=value` for each value of a category."""
        names: list[str] = []
        for name, rule in zip(self.feature_names_in_, self.columns_, strict=True):
            values = [f"{name}={level or '(missing)'}" for level in rule.get("levels", ())]
            names += values[int(self.drop_first) :] if values else [name]
        return np.array(names, dtype=object)

    def source_columns(self) -> np.ndarray:
        """For each of `get_feature_names_out`, the name of the column that it comes from."""
        widths = [
            len(rule["levels"]) - int(self.drop_first) if "levels" in rule else 1
            for rule in self.columns_
        ]
        return np.repeat(self.feature_names_in_, widths)

    def _learn(self, column: pd.Series) -> dict[str, Any]:
        if not pd.api.types.is_numeric_dtype(column):
            codes, spellings = _spell(column)
            levels, merged = np.unique(spellings, return_inverse=True)
            shares = np.bincount(merged[codes]) / len(codes)
            order = np.argsort(levels == _MISSING, kind="stable")
            return {"levels": levels[order].tolist(), "shares": shares[order].tolist()}
        known = column.dropna().to_numpy(float)
        rule = {"fill": float(np.median(known)) if len(known) else 0.0, "mean": 0.0, "scale": 1.0}
        if self.standardize:
            filled = self._numbers(column, rule)
            # The deviation of a constant column is rounding error, not zero.
            rule |= {"mean": filled.mean(), "scale": filled.std() if np.ptp(filled) else 1.0}
        return rule

    def _match(self, X: Any) -> list[pd.Series]:
        names = list(self.feature_names_in_)
        if not isinstance(X, pd.DataFrame):
            rows = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
            if rows.ndim != 2 or rows.shape[1] != len(names):
                raise ValueError(
                    f"X must be a DataFrame, or have shape (rows, {len(names)}) for the columns "
                    f"{names}; got shape {rows.shape}."
                )
            X = pd.DataFrame(rows, columns=names)
        exact, folded = [str(name) for name in X.columns], [fold(name) for name in X.columns]
        matched = []
        for name in names:
            key, keys = (name, exact) if name in exact else (fold(name), folded)
            if keys.count(key) != 1:
                raise ValueError(f"X must have one column named {name!r}; it has {exact}.")
            matched.append(X.iloc[:, keys.index(key)].rename(name))
        return matched

    @staticmethod
    def _numbers(column: pd.Series, rule: dict[str, Any]) -> np.ndarray:
        trained = Spelling(**rule.get("spelling", {}))
        if "spelling" in rule and pd.api.types.infer_dtype(column) == "string":
            table = Table(column.to_frame().reset_index(drop=True), Dialect(), [])
            column = pd.Series(columns.numbers(table, table.names[0], trained))
        try:
            values = columns.without_missing(
                column.to_numpy(float, na_value=np.nan), trained.missing
            )
        except (TypeError, ValueError) as error:
            raise ValueError(f"Column {column.name!r} must hold numbers: {error}.") from None
        return (np.where(np.isnan(values), rule["fill"], values) - rule["mean"]) / rule["scale"]

    def _indicators(self, column: pd.Series, rule: dict[str, Any]) -> np.ndarray:
        levels = rule["levels"]
        codes, spellings = _spell(column)
        missing = Spelling(**rule.get("spelling", {})).missing
        spellings = [_MISSING if s.lower() in missing else s for s in spellings]
        places = {_loosely(level): i for i, level in enumerate(levels)}
        places |= {level: i for i, level in enumerate(levels)}
        found = np.array([places.get(s, places.get(_loosely(s), -1)) for s in spellings], dtype=int)
        unseen = [s for s, place in zip(spellings, found, strict=True) if place < 0 and s]
        if unseen:
            warnings.warn(
                f"Column {column.name!r} has {len(unseen)} value(s) that training never saw, such "
                f"as {unseen[0]!r}; they count as an average of the known values.",
                stacklevel=2,
            )
        patterns = np.vstack([np.eye(len(levels)), rule["shares"]])
        return patterns[found[codes], int(self.drop_first) :]


def _loosely(value: str) -> str:
    """A value without its letter case and closing point, and 02134, 7.0 or TRUE as a number."""
    plain = re.sub(r"^0*(\d+)(\.0+)?$", r"\1", fold(value).rstrip("."))
    return {"false": "0", "true": "1"}.get(plain, plain)


def _spell(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's place in a list of the column's values, spelled as a file would have them."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    spellings = []
    for value in values:
        if isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0:
            value = int(float(value))
        missing = pd.isna(value)
        spellings.append(_MISSING if missing else unicodedata.normalize("NFC", str(value)).strip())
    return codes, spellings
