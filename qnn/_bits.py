"""Outcomes in their three forms: rows of bits, indices, and strings.

As in PennyLane, the first bit is the most significant one, and the leftmost in a string.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np


def to_indices(bits: Any) -> np.ndarray:
    """The number that each row of up to 63 bits spells: shape (..., width) becomes (...)."""
    bits = np.asarray(bits)
    indices = np.zeros(bits.shape[:-1], dtype=np.int64)
    # A column at a time, so that millions of shots are never copied into wider integers.
    for column in range(bits.shape[-1]):
        indices <<= 1
        indices |= bits[..., column] != 0
    return indices


def from_indices(indices: Any, width: int) -> np.ndarray:
    """The bits of each index: shape (...) becomes (..., width)."""
    return (np.asarray(indices)[..., None] >> np.arange(width)[::-1]) & 1


@lru_cache(maxsize=8)
def table(width: int) -> np.ndarray:
    """Every state of `width` bits in order, one a row, as floats. Callers must not change it."""
    return from_indices(np.arange(2**width), width).astype(float)


def to_strings(bits: np.ndarray) -> np.ndarray:
    """Rows of bits, of shape (rows, width), as an array of strings such as "0110"."""
    characters = np.ascontiguousarray(bits + ord("0"), dtype=np.uint8)
    return characters.view(f"S{bits.shape[1]}").ravel().astype(str)


def from_strings(strings: Iterable[str]) -> np.ndarray:
    """Strings of one length as rows of bits."""
    strings = list(strings)
    characters = np.frombuffer("".join(strings).encode(), dtype=np.uint8)
    return (characters - ord("0")).reshape(len(strings), -1)


def from_counts(counts: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The result of `qml.counts` as rows of bits, and how often each was drawn."""
    return from_strings(counts), np.array(list(counts.values()))
