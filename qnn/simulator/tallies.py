"""Tally shots into the results of `qml.counts` and `qml.probs`.

PennyLane's `process_samples` spells out each shot in Python, and takes no weights.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from qnn import _bits
from qnn.simulator.memory import COUNT_BYTES, TABLE_BYTES, require_bytes


def count_bits(bits: np.ndarray, times: Any = None, all_outcomes: bool = False) -> dict[str, Any]:
    """`qml.counts` of wires, from rows of bits that were each drawn once, or `times` times."""
    width = bits.shape[1]
    if all_outcomes:
        require_counts_fit(width)
    listed = (f"{index:0{width}b}" for index in range(2**width)) if all_outcomes else ()
    return count_values(_bits.to_strings(bits), times, listed)


def count_values(values: np.ndarray, times: Any = None, listed: Iterable[Any] = ()) -> dict:
    """`qml.counts` of an observable. The values `listed` have a key even if they were not drawn."""
    seen, which = np.unique(values, return_inverse=True)
    counts = np.bincount(which, times).astype(np.int64)
    keys = seen.tolist() if seen.dtype.kind == "U" else seen
    drawn = {key: count for key, count in zip(keys, counts, strict=True) if count}
    return dict.fromkeys(listed, np.int64(0)) | drawn


def frequencies(bits: np.ndarray) -> np.ndarray:
    """`qml.probs` from shots: shape (..., shots, width) becomes (..., 2^width)."""
    *batch, shots, width = bits.shape
    require_frequencies_fit(rows := int(np.prod(batch)), width)
    cells = _bits.to_indices(bits).reshape(rows, shots)
    cells += np.arange(rows)[:, None] << width
    return np.bincount(cells.ravel(), minlength=rows << width).reshape(*batch, 2**width) / shots


def require_counts_fit(width: int) -> None:
    """Raise `TooLargeError` unless there is memory for a count of every outcome."""
    work = f"Counting every outcome of {width} wires"
    require_bytes(COUNT_BYTES << width, work, "Count fewer wires, or leave out all_outcomes.")


def require_frequencies_fit(rows: int, width: int) -> None:
    """Raise `TooLargeError` unless there is memory for `frequencies`."""
    work = f"A table of the probabilities of {width} wires"
    require_bytes(2 * TABLE_BYTES * rows << width, work, "Measure fewer wires, or use qml.counts.")
