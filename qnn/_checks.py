"""Argument checks, each with an error that says what was expected and what came."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

Seed = int | np.random.Generator | np.random.RandomState | np.random.SeedSequence | None


def choice(name: str, value: Any, options: Sequence[Any]) -> Any:
    if not any(isinstance(value, type(option)) and value == option for option in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")
    return value


def integer(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
    return int(value)


def number(name: str, value: Any, minimum: float = 0.0, *, exclusive: bool = False) -> float:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()  # An element of a PennyLane array is such an array.
    real = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not real or value < minimum or (exclusive and value == minimum):
        relation = "above" if exclusive else "of at least"
        bound = f" {relation} {minimum:g}" if math.isfinite(minimum) else ""
        raise ValueError(f"{name} must be a finite number{bound}; got {value!r}.")
    return float(value)


def finite(name: str, values: Any) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds NaN or infinite values; remove or replace them.")


def generator(seed: Seed) -> np.random.Generator:
    """A generator for any of NumPy's or scikit-learn's seeds, apart from the global state."""
    if isinstance(seed, np.random.RandomState):
        return np.random.default_rng(seed.randint(2**31))
    if isinstance(seed, np.random.Generator | np.random.SeedSequence | None):
        return np.random.default_rng(seed)
    return np.random.default_rng(integer("The seed", seed, minimum=0))


def sample_weights(weights: Any, n_rows: int) -> np.ndarray:
    """A weight for each row, from an array of them, from one number, or from None for ones."""
    values = np.asarray(1.0 if weights is None else weights)
    if np.iscomplexobj(values):
        raise ValueError("sample_weight must be real; got complex numbers.")
    values = values.astype(float)
    if values.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight must have shape ({n_rows},); got {values.shape}.")
    finite("sample_weight", values)
    if values.min() < 0:
        raise ValueError(f"Negative values in sample_weight: the least is {values.min():g}.")
    if not values.any():
        raise ValueError("sample_weight must have at least one weight above zero.")
    return np.full(n_rows, values)
