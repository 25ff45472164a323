"""What is read from the frameworks' tracers, which have no public way to say it."""

import sys
from typing import Any, NamedTuple

from autograd.tracer import isbox


class Tracing(NamedTuple):
    """What the frameworks are doing with a value.

    Attributes:
        order: How many derivatives are being taken, as far as can be seen yet.
        rows: The number of values that `vmap` is mapping over.
        compiled: Whether jax is compiling.
        forward: Whether the innermost derivative is in jax's forward mode.
    """

    order: int = 0
    rows: int = 1
    compiled: bool = False
    forward: bool = False


def tracing(value: Any) -> Tracing:
    """The `Tracing` of one traced value."""
    if isbox(value):
        order = 0
        while isbox(value):
            value, order = value._value, order + 1
        return Tracing(order)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _torch_tracing(torch, value)
    return _jax_tracing(sys.modules["jax"], value)


def _torch_tracing(torch: Any, value: Any) -> Tracing:
    order, rows = 0, 1
    while (inner := torch.func.debug_unwrap(value, recurse=False)) is not value:
        if inner.ndim > value.ndim:
            rows *= inner.numel() // max(value.numel(), 1)
        else:
            order += 1
        value = inner
    return Tracing(order or int(value.requires_grad and torch.is_grad_enabled()), rows)


def _jax_tracing(jax: Any, value: Any) -> Tracing:
    order, rows, forward = 0, 1, type(value).__name__ == "JVPTracer"
    while isinstance(value, jax.core.Tracer):
        if hasattr(value, "primal"):
            value, order = value.primal, order + 1
        elif hasattr(value, "batch_dim"):
            value, rows = value.val, rows * (value.val.size // max(value.size, 1))
        else:
            return Tracing(order, rows, True, forward)
    return Tracing(order, rows, False, forward)
