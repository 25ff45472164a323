"""The fast path's one use of a private name of PennyLane."""

from typing import Any


def sample_dtype(process: Any) -> Any:
    """The `dtype` that `qml.sample` was given, or None. It has no public attribute."""
    return process._dtype
