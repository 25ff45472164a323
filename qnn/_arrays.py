"""The few things that `qml.math` does not do alike for NumPy, autograd, torch and jax."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import pennylane as qml
from autograd.tracer import getval, isbox

_SIGMOID_HOMES = {
    "numpy": "scipy.special",
    "autograd": "autograd.scipy.special",
    "torch": "torch.special",
    "jax": "jax.scipy.special",
}
# The framework of each type of array that has been seen.
_INTERFACES: dict[type, str] = {}


def interface(values: Any) -> str:
    """As `qml.math.get_interface`, which costs as much as a small network's arithmetic."""
    kind = type(values)
    if kind not in _INTERFACES:
        _INTERFACES[kind] = qml.math.get_interface(values)
    return _INTERFACES[kind]


def sigmoid(values: Any) -> Any:
    return import_module(_SIGMOID_HOMES[interface(values)]).expit(values)


def like(values: Any, other: Any) -> Any:
    """`values` in the framework, precision and place of `other`, their gradient kept."""
    framework = interface(other)
    if framework == "torch":
        torch = import_module("torch")
        values = values if torch.is_tensor(values) else torch.from_numpy(np.array(values))
        return values.to(other)
    if framework == "jax":
        return import_module("jax.numpy").asarray(values, dtype=other.dtype)
    values = values if hasattr(values, "dtype") else np.asarray(values)
    return values if values.dtype == other.dtype else values.astype(other.dtype)


def _first_foreign(values: Any) -> Any:
    """The first array of a framework in nested lists, which NumPy could not hold."""
    if isinstance(values, list | tuple):
        found = (_first_foreign(each) for each in values if not isinstance(each, int | float))
        return next((each for each in found if each is not None), None)
    return values if interface(values) in ("autograd", "torch", "jax") else None


def floating(values: Any) -> Any:
    """`values` as an array of floats, in their own framework and at least single precision."""
    if isinstance(values, list | tuple) and (leader := _first_foreign(values)) is not None:
        values = qml.math.stack([like(floating(each), floating(leader)) for each in values])
    framework = interface(values)
    if framework not in ("autograd", "torch", "jax"):
        values = np.asarray(values)
    # Spelling a NumPy dtype out is slow.
    if framework != "torch" and values.dtype in (np.float64, np.float32):
        return values
    name = str(values.dtype)
    if "complex" in name:
        raise ValueError(f"Expected real numbers; got {name}.")
    if framework == "torch":
        return values if name == "torch.float64" else values.float()
    return values.astype(np.float32 if "float16" in name else float)


def common(first: Any, second: Any) -> tuple[Any, Any]:
    """Both arrays in one framework and precision. torch and jax lead NumPy; else the wider."""
    leader = max(
        (first, second),
        key=lambda each: (not isinstance(getval(each), np.ndarray), each.dtype.itemsize),
    )
    return like(first, leader), like(second, leader)


def is_traced(value: Any) -> bool:
    """Whether a framework is following this value, to differentiate, map or compile."""
    if isinstance(value, float | np.ndarray):
        return False
    # Whoever holds a tensor has imported its framework; nobody else should pay for that.
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return value.requires_grad or is_transformed(value)
    jax = sys.modules.get("jax")
    return isbox(value) or (jax is not None and isinstance(value, jax.core.Tracer))


def is_transformed(tensor: Any) -> bool:
    """Whether a torch tensor is inside a `torch.func` transform, or carries a forward tangent."""
    torch = sys.modules["torch"]
    wrapped = torch.func.debug_unwrap(tensor, recurse=False) is not tensor
    return wrapped or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def to_numpy(value: Any) -> Any:
    """The numbers in a value of any framework, which must be known by now."""
    if isinstance(value, float):
        return value
    if not hasattr(value, "detach"):
        return np.asarray(getval(value))
    try:
        return value.numpy(force=True)
    except RuntimeError:
        if is_transformed(value):
            raise
        # Inside `torch.func.grad`, even a constant shows its numbers only as a list.
        return np.reshape(value.tolist(), value.shape)


def peek(value: Any, stand_in: float) -> Any:
    """The numbers in a value, or `stand_in` for each where they are not known yet."""
    numbers = value if isinstance(value, float) else concrete(value)
    return np.full(value.shape, stand_in) if numbers is None else numbers


def concrete(values: Any) -> np.ndarray | None:
    """The plain numbers in an array, or None while jax or `torch.func` is compiling or mapping."""
    if interface(values) == "jax":
        values = import_module("jax").lax.stop_gradient(values)
    try:
        return np.asarray(to_numpy(values))
    except TypeError, RuntimeError:
        # Both refuse to show what they are tracing.
        if is_traced(values):
            return None
        raise


def inspect(check: Callable[..., None], *arrays: Any) -> None:
    """Call `check` on the arrays' numbers: now, or inside a transform once they exist.

    Under `vmap` it may get all the mapped rows at once, on a new first axis.
    """
    numbers = [concrete(each) for each in arrays]
    if all(each is not None for each in numbers):
        check(*numbers)
    elif any(interface(each) == "jax" for each in arrays):
        callback = import_module("jax").debug.callback
        callback(lambda *late: check(*map(np.asarray, late)), *arrays)
    else:
        _torch_inspection().apply(check, *(each.detach() for each in arrays))


@cache
def _torch_inspection() -> Any:
    """An operation that calls a check. `torch.func` unwraps tensors only for such operations."""
    torch = sys.modules["torch"]

    class Inspection(torch.autograd.Function):  # type: ignore[name-defined]
        @staticmethod
        def forward(check: Callable[..., None], *tensors: Any) -> None:
            check(*map(to_numpy, tensors))

        @staticmethod
        def setup_context(*_: Any) -> None:
            """There is no gradient to prepare for."""

        @staticmethod
        def vmap(info: Any, axes: Any, check: Any, *tensors: Any) -> tuple[None, None]:
            rows = (
                each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)
                for each, axis in zip(tensors, axes[1:], strict=True)
            )
            return Inspection.apply(check, *rows), None

    return Inspection
