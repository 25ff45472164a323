"""Whether a table's first row holds names or data."""

import numpy as np

from qnn.tables.wording import listing

_YEARS = range(1900, 2100)


def is_header(cells: np.ndarray, values: np.ndarray, missing: set[str]) -> bool:
    """Judge the first row by those below it, and refuse to guess where they do not settle it.

    Args:
        cells: The top rows as text, of shape (rows, columns).
        values: The same cells as numbers, NaN where they are none.
        missing: The words, in lower case, that stand for no value.
    """
    top, first, below = cells[0].tolist(), values[0], values[1:]
    numeric = ~np.isnan(first)
    seen = set(cells[1:].flat)
    words = ~numeric & [cell.lower() not in missing for cell in top]
    over_numbers = (words & (2 * np.isfinite(below).sum(axis=0) > len(below))).any()
    if not numeric.any():
        return bool(over_numbers or not seen.intersection(cells[0, words]))
    # pandas names columns 0, 1, 2, after an index with no name; people name them 2019, 2020.
    start = first[numeric][0]
    if top == ["", *map(str, range(len(top) - 1))] and are_row_names(cells[1:, 0], below[:, 0]):
        return True
    counts_up = numeric.sum() > 1 and (np.diff(first[numeric]) == 1).all() and not start % 1
    if counts_up and start == 0 and not seen.issuperset(cells[0, words]):
        return True
    lead = below[:, numeric.argmax()]
    fractions = (lead[np.isfinite(lead)] % 1).any()
    from_pandas = start == 0 and numeric.sum() > 3  # 0 1 2 is more often an edge.
    if over_numbers or (counts_up and (fractions or from_pandas or start in _YEARS)):
        raise ValueError(
            f"The first row ({listing(top, 6)}) may be column names or data. Pass --header "
            "or --no-header, or --skip to pass over it."
        )
    return False


def are_row_names(cells: np.ndarray, values: np.ndarray) -> bool:
    """Whether a column's cells all differ, and are words or whole numbers."""
    return len(set(cells)) == len(cells) and not (values[np.isfinite(values)] % 1).any()
