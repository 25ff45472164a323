"""Result tables as CSV, in which no cell can be taken for a formula."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from qnn.tables.names import fold
from qnn.tables.table import Table

_FORMULA = re.compile(r"[=+\-@\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-][\d.,\s]*\d[\d.,\s]*([eE][+-]?\d+)?")
_ROWS_AT_ONCE = 10_000


def _defused(cell: Any) -> Any:
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def _lines(rows: Any) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_defused, row) for row in rows)
    return text.getvalue()


def csv_pieces(table: Table | None, results: Mapping[str, Any]) -> Iterator[str]:
    """The table's own columns and then `results`, one line for each of its rows, in order."""
    names = list(table.names) if table else []
    taken = set(map(fold, names))
    for name in results:
        while fold(name) in taken:
            name += "_"
        names.append(name)
    yield _lines([names])
    columns = [np.asarray(values) for values in results.values()]
    source = table.rows(", ".join(map(table.cell, table.names))) if table else None
    for start in range(0, len(columns[0]), _ROWS_AT_ONCE):
        added = list(
            zip(*(c[start : start + _ROWS_AT_ONCE].tolist() for c in columns), strict=True)
        )
        given = source.fetchmany(len(added)) if source else [()] * len(added)
        yield _lines(old + new for old, new in zip(given, added, strict=True))
