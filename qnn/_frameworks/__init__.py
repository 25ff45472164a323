"""Let autograd, torch and jax differentiate what NumPy, numba or a device computes.

A computation is written once, as a `Function`, and `call` hands it to the bridge of whichever
framework holds its argument. A framework's module is imported only when one of its arrays comes.
"""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

from qnn import _arrays
from qnn._frameworks.function import Function, Jacobian, Pullback

__all__ = ["Function", "Jacobian", "Pullback", "call", "stack"]


def call(function: Function, x: Any, *constants: Any) -> Any:
    """`function` of `x`, in the framework and precision of `x`, and differentiable in it.

    The `constants` are further arrays of the same framework, which get no gradient.
    """
    return _bridge(_arrays.interface(x)).call(function, x, *constants)


def stack(values: Sequence[Any]) -> Any:
    """Traced values of one shape as one array, in their framework's highest precision."""
    return _bridge(_arrays.interface(values[0])).stack(values)


@cache
def _bridge(framework: str) -> Any:
    # autograd's bridge serves plain NumPy arrays too.
    name = framework if framework in ("torch", "jax") else "autograd"
    return import_module(f"qnn._frameworks.for_{name}")
