"""Holding out rows, for early stopping and for a command's score."""

import numpy as np


def held_out(labels: np.ndarray, share: float, order: np.ndarray) -> np.ndarray:
    """A mask of the same share of each class's rows. Each class keeps at least one.

    `order` lists the rows that may be held out, shuffled, and each class's first ones are taken.
    scikit-learn's stratified split refuses a class with a single row, which real tables have.
    """
    held = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        members = order[labels[order] == label]
        held[members[: min(len(members) - 1, round(share * len(members)))]] = True
    return held
