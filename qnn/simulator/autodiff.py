"""Make a NumPy function with a known adjoint differentiable under autograd, torch and jax.

The device does this itself, as "backprop", since PennyLane's boundary for adjoint devices rebuilds
every Hamiltonian on every call, which takes longer than the simulation. Derivatives past the first
are taken through a general simulator.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Protocol

import autograd
import numpy as np
from autograd.extend import defjvp, defvjp, primitive
from autograd.tracer import Box, getval

# With up to this many results jax is given the Jacobian, which serves its forward mode too.
_FEW_RESULTS = 8


class Function(Protocol):
    """A function from an array of angles to an array of this shape."""

    shape: tuple[int, ...]

    def value(self, angles: np.ndarray, keep: bool = False) -> np.ndarray:
        """With `keep`, a pullback at the same angles is expected next."""

    def pullback(self, angles: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        """The gradient of cotangent·value."""

    def general(self, angles: Any) -> Any:
        """The value, in operations that the framework of `angles` can differentiate."""


def _framework(value: Any) -> str | None:
    """The framework that is following this value, to differentiate or compile."""
    if isinstance(value, float | np.ndarray):
        return None
    if isinstance(value, Box):
        return "autograd"
    # Whoever holds a tensor has imported its framework; nobody else should pay for that.
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        followed = (
            value.requires_grad
            or torch._C._functorch.is_functorch_wrapped_tensor(value)
            or torch.autograd.forward_ad.unpack_dual(value).tangent is not None
        )
        return "torch" if followed else None
    if "jax" in sys.modules and isinstance(value, sys.modules["jax"].core.Tracer):
        return "jax"
    return None


def is_traced(value: Any) -> bool:
    return _framework(value) is not None


def to_numpy(value: Any) -> Any:
    """The numbers in a value of any framework."""
    if isinstance(value, float):
        return value
    return np.asarray(value.numpy(force=True) if hasattr(value, "detach") else getval(value))


def peek(value: Any, stand_in: float) -> Any:
    """The numbers in a value, or `stand_in` for each where they may not be known yet."""
    try:
        return to_numpy(value)
    except (TypeError, RuntimeError):
        # jax and torch.func refuse to show what they are tracing.
        if not is_traced(value):
            raise
        return np.full(value.shape, stand_in)


def call(function: Function, angles: Sequence[Any]) -> Any:
    """The function of these traced angles, which all have one shape, stacked."""
    calls = {"autograd": _call_autograd, "torch": _call_torch, "jax": _call_jax}
    return calls[str(_framework(angles[0]))](function, angles)


@primitive
def _value(angles: np.ndarray, function: Function) -> np.ndarray:
    return function.value(angles, keep=True)


@primitive
def _pullback(angles: np.ndarray, cotangent: np.ndarray, function: Function) -> np.ndarray:
    return function.pullback(angles, cotangent)


def _general_pullback(angles: Any, cotangent: Any, function: Function) -> Any:
    return autograd.make_vjp(function.general)(angles)[0](cotangent)


defvjp(_value, lambda _, angles, function: lambda cotangent: _pullback(angles, cotangent, function))
defjvp(_value, lambda tangent, _, x, function: autograd.make_jvp(function.general)(x)(tangent)[1])
defvjp(
    _pullback,
    lambda _, *arguments: autograd.make_vjp(_general_pullback, 0)(*arguments)[0],
    lambda _, *arguments: autograd.make_vjp(_general_pullback, 1)(*arguments)[0],
)


def _call_autograd(function: Function, angles: Sequence[Any]) -> Any:
    return _value(autograd.numpy.array(list(angles)), function)


@cache
def _torch_function() -> Any:
    import torch

    class Hosted(torch.autograd.Function):
        """`fast` on NumPy arrays, with the derivatives of `general` but for a given `adjoint`."""

        @staticmethod
        def forward(fast: Callable[..., Any], general: Any, adjoint: Any, *tensors: Any) -> Any:
            return torch.as_tensor(fast(*map(to_numpy, tensors)), device=tensors[0].device)

        @staticmethod
        def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
            context.general, context.adjoint = inputs[1:3]
            context.save_for_backward(*inputs[3:])
            context.save_for_forward(*inputs[3:])

        @staticmethod
        def backward(context: Any, cotangent: Any) -> Any:
            inputs = context.saved_tensors
            if context.adjoint:
                return None, None, None, context.adjoint(*inputs, cotangent)
            return None, None, None, *torch.func.vjp(context.general, *inputs)[1](cotangent)

        @staticmethod
        def jvp(context: Any, *tangents: Any) -> Any:
            # Forward mode does not nest, so this transposes the backward pass.
            result, pullback = torch.func.vjp(context.general, *context.saved_tensors)[:2]
            return torch.func.vjp(pullback, result)[1](tangents[3:])[0]

        @staticmethod
        def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Any) -> tuple[Any, int]:
            pairs = list(zip(inputs, axes, strict=True))
            rows = [
                Hosted.apply(*(x if axis is None else x.select(axis, i) for x, axis in pairs))
                for i in range(info.batch_size)
            ]
            return torch.stack(rows), 0

    return Hosted.apply


def _call_torch(function: Function, angles: Sequence[Any]) -> Any:
    import torch

    def general_pullback(x: Any, cotangent: Any) -> Any:
        return torch.func.vjp(function.general, x)[1](cotangent)[0]

    hosted, x = _torch_function(), torch.stack(list(angles)).double()
    pullback = partial(hosted, function.pullback, general_pullback, None)
    return hosted(partial(function.value, keep=x.requires_grad), function.general, pullback, x)


def _call_jax(function: Function, angles: Sequence[Any]) -> Any:
    import jax

    real = jax.dtypes.canonicalize_dtype(float)
    x = jax.numpy.stack(angles).astype(real)

    def hosted(fast: Callable[..., Any], general: Callable[..., Any], *shapes: Any) -> Any:
        """`fast` on NumPy arrays, with the derivative of `general`. Both return tuples."""

        def on_host(*arrays: Any) -> Any:
            results = fast(*(np.asarray(array, dtype=float) for array in arrays))
            return tuple(result.astype(real) for result in results)

        @jax.custom_jvp
        def run(*arrays: Any) -> Any:
            if not any(map(is_traced, arrays)):
                # A callback would be compiled anew for every call.
                return tuple(map(jax.numpy.asarray, on_host(*arrays)))
            results = tuple(jax.ShapeDtypeStruct(shape, real) for shape in shapes)
            return jax.pure_callback(on_host, results, *arrays, vmap_method="sequential")

        run.defjvp(lambda primals, tangents: jax.jvp(general, primals, tangents))
        return run

    def with_jacobian(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value = function.value(x, keep=True)
        rows = [function.pullback(x, unit.reshape(value.shape)) for unit in np.eye(value.size)]
        return value, np.reshape(rows, value.shape + x.shape)

    shape, general = function.shape, function.general
    value = hosted(lambda x: (function.value(x),), lambda x: (general(x),), shape)
    if np.prod(shape) <= _FEW_RESULTS:
        both = hosted(
            with_jacobian, lambda x: (general(x), jax.jacrev(general)(x)), shape, shape + x.shape
        )

        def push_forward(primals: Any, tangents: Any) -> Any:
            result, jacobian = both(*primals)
            return result, jax.numpy.tensordot(jacobian, tangents[0], tangents[0].ndim)

        result = jax.custom_jvp(lambda x: value(x)[0])
        result.defjvp(push_forward)
    else:
        pullback = hosted(
            lambda x, cotangent: (function.pullback(x, cotangent),),
            lambda x, cotangent: jax.vjp(general, x)[1](cotangent),
            x.shape,
        )
        result = jax.custom_vjp(lambda x: value(x)[0])
        result.defvjp(lambda x: (value(x)[0], x), pullback)
    return result(x)
