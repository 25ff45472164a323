"""Which rows train a model and which test it."""

import numpy as np

from qnn import _split
from qnn.tables.wording import count


def split(
    groups: np.ndarray, share: float, seed: int, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The training and test rows, with about `share` of each group held out.

    Args:
        groups: Each row's class as a number, or −1 where the target is missing.
        share: The share to hold out. Every group keeps a row for training.
        seed: Fixes the split.
        notes: Gains a note on the rows that are in neither part.
    """
    if unknown := int((groups < 0).sum()):
        notes.append(f"Not trained or tested on: {count(unknown, 'row')} with no target.")
    if len(groups) - unknown < 2:
        raise ValueError(f"Training needs 2 rows with a target; got {len(groups) - unknown}.")
    rng = np.random.default_rng(seed)
    # Groups go in order of appearance, so that renaming a class leaves the split as it was.
    appearing = groups[np.sort(np.unique(groups, return_index=True)[1])]
    shuffled = [rng.permutation(np.flatnonzero(groups == each)) for each in appearing if each >= 0]
    held = _split.held_out(groups, share, np.concatenate(shuffled))
    return np.flatnonzero(~held & (groups >= 0)), np.flatnonzero(held)


def roles(n_rows: int, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """For each row "train", "test", or "" if it was neither."""
    role = np.full(n_rows, "", dtype=object)
    role[train], role[test] = "train", "test"
    return role
