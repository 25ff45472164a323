"""A `Function` as one jax operation, which can be compiled and mapped too."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from qnn._frameworks.function import Function


def call(function: Function, x: Any, *constants: Any) -> Any:
    value = _on_host(function, function.value, lambda x, *_: function.reference(x), function.shape)
    rule = _by_jacobian if function.has_cheap_jacobian else _by_pullback
    differentiable = jax.custom_jvp(lambda *arrays: value(*arrays))
    differentiable.defjvp(rule(function, value, x.shape))
    return differentiable(x, *constants)


def stack(values: Sequence[Any]) -> Any:
    return jax.numpy.stack(values).astype(jax.dtypes.canonicalize_dtype(float))


def _by_jacobian(function: Function, _: Callable[..., Any], x_shape: tuple[int, ...]) -> Any:
    """The rule of differentiation by the whole Jacobian, which serves both of jax's modes."""

    # Each array that a callback returns has its overhead, so the value is the Jacobian's column 0.
    def table(*arrays: np.ndarray) -> np.ndarray:
        result, pullback = function.value_and_pullback(*arrays)
        return np.concatenate([result[..., None], function.jacobian(pullback)], axis=-1)

    def reference(x: Any, *_: Any) -> Any:
        columns = function.reference(x)[..., None], jax.jacrev(function.reference)(x)
        return jax.numpy.concatenate(columns, axis=-1)

    on_host = _on_host(function, table, reference, (*function.shape, 1 + x_shape[-1]))

    def push_forward(primals: Any, tangents: Any) -> tuple[Any, Any]:
        both = on_host(*primals)
        return both[..., 0], (both[..., 1:] * tangents[0]).sum(-1)

    return push_forward


def _by_pullback(function: Function, value: Callable[..., Any], x_shape: tuple[int, ...]) -> Any:
    """The rule of differentiation by the pullback, and in forward mode by the reference.

    A compiled program cannot keep a pullback, so it is made anew.
    """
    gradient = _on_host(
        function,
        lambda cotangent, *arrays: function.value_and_pullback(*arrays)[1](cotangent),
        lambda cotangent, x, *_: jax.vjp(function.reference, x)[1](cotangent)[0],
        x_shape,
    )

    def forward(tangent: Any, x: Any, *_: Any) -> Any:
        return jax.jvp(function.reference, (x,), (tangent,))[1].astype(x.dtype)

    def push_forward(primals: Any, tangents: Any) -> tuple[Any, Any]:
        change = _linear_map.bind(
            tangents[0], *primals, forward=forward, transpose=gradient, shape=function.shape
        )
        return value(*primals), change

    return push_forward


def _on_host(
    function: Function,
    compute: Callable[..., np.ndarray],
    reference: Callable[..., Any],
    shape: tuple[int, ...],
) -> Any:
    """`compute` on NumPy arrays, as a jax function that has the derivative of `reference`."""

    @jax.custom_jvp
    def run(*arrays: Any) -> Any:
        dtype = arrays[0].dtype

        def on_numbers(*numbers: Any) -> np.ndarray:
            return compute(*[np.array(each, dtype=float) for each in numbers]).astype(
                dtype, copy=False
            )

        if not any(isinstance(array, jax.core.Tracer) for array in arrays):
            # A callback would be compiled anew for every call, and would change an error's type.
            return jax.numpy.asarray(on_numbers(*arrays))
        result = jax.ShapeDtypeStruct(shape, dtype)
        method = "broadcast_all" if function.takes_batches else "sequential"
        return jax.pure_callback(on_numbers, result, *arrays, vmap_method=method)

    run.defjvp(lambda primals, tangents: jax.jvp(reference, primals, tangents))
    return run


# `forward(tangent, *point)`, a linear map whose `transpose(cotangent, *point)` is given too. A
# `custom_vjp` would rule forward mode out, and a `custom_jvp` would have jax transpose `forward`.
_linear_map = Primitive("qnn_linear_map")


def _apply(*arrays: Any, forward: Any, **_: Any) -> Any:
    return forward(*arrays)


def _transposed(cotangent: Any, _: Any, *point: Any, transpose: Any, **__: Any) -> Any:
    return transpose(ad.instantiate_zeros(cotangent), *point), *[None] * len(point)


def _differentiated(primals: Any, tangents: Any, *, forward: Any, **_: Any) -> Any:
    return jax.jvp(forward, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _mapped(arrays: Any, axes: Any, *, forward: Any, transpose: Any, shape: Any) -> Any:
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)
    in_axes = (0, *axes[1:])
    result = _linear_map.bind(
        batching.bdim_at_front(arrays[0], axes[0], size),
        *arrays[1:],
        forward=jax.vmap(forward, in_axes),
        transpose=jax.vmap(transpose, in_axes),
        shape=(size, *shape),
    )
    return result, 0


_linear_map.def_impl(_apply)
_linear_map.def_abstract_eval(
    lambda tangent, *_, shape, **__: jax.core.ShapedArray(shape, tangent.dtype)
)
mlir.register_lowering(_linear_map, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_transposes[_linear_map] = _transposed
ad.primitive_jvps[_linear_map] = _differentiated
batching.primitive_batchers[_linear_map] = _mapped
