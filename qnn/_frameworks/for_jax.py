"""A `Function` as one jax operation, which can be compiled and mapped too."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from qnn._frameworks.function import Function


def call(function: Function, x: Any, *constants: Any) -> Any:
    value = _on_host(
        function,
        lambda *arrays: (function.value(*arrays),),
        lambda x, *_: (function.reference(x),),
        [function.shape],
    )
    rule = _by_jacobian if function.has_cheap_jacobian else _by_pullback
    return rule(function, lambda *arrays: value(*arrays)[0], x.shape)(x, *constants)


def stack(values: Sequence[Any]) -> Any:
    return jax.numpy.stack(values).astype(jax.dtypes.canonicalize_dtype(float))


def _by_jacobian(function: Function, value: Callable[..., Any], x_shape: tuple[int, ...]) -> Any:
    """`value` with the whole Jacobian as its derivative, which serves both of jax's modes."""

    def with_jacobian(*arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        result, pullback = function.value_and_pullback(*arrays)
        return result, function.jacobian(pullback)

    both = _on_host(
        function,
        with_jacobian,
        lambda x, *_: (function.reference(x), jax.jacrev(function.reference)(x)),
        [function.shape, (*function.shape, x_shape[-1])],
    )

    def push_forward(primals: Any, tangents: Any) -> tuple[Any, Any]:
        result, jacobian = both(*primals)
        return result, (jacobian * tangents[0]).sum(-1)

    differentiable = jax.custom_jvp(value)
    differentiable.defjvp(push_forward)
    return differentiable


def _by_pullback(function: Function, value: Callable[..., Any], x_shape: tuple[int, ...]) -> Any:
    """`value` with its pullback for reverse mode, and the reference for forward mode.

    A compiled program cannot keep a pullback, so it is made anew.
    """
    gradient = _on_host(
        function,
        lambda cotangent, *arrays: (function.value_and_pullback(*arrays)[1](cotangent),),
        lambda cotangent, x, *_: jax.vjp(function.reference, x)[1](cotangent),
        [x_shape],
    )

    def push_forward(primals: Any, tangents: Any) -> tuple[Any, Any]:
        change = _linear_map.bind(
            tangents[0],
            *primals,
            forward=lambda tangent, x, *_: jax.jvp(function.reference, (x,), (tangent,))[1].astype(
                x.dtype
            ),
            transpose=lambda *arrays: gradient(*arrays)[0],
            shape=function.shape,
        )
        return value(*primals), change

    differentiable = jax.custom_jvp(value)
    differentiable.defjvp(push_forward)
    return differentiable


def _on_host(
    function: Function,
    compute: Callable[..., Any],
    reference: Callable[..., Any],
    shapes: Sequence[tuple[int, ...]],
) -> Any:
    """`compute` on NumPy arrays, with the derivative of `reference`. Both return tuples."""

    @jax.custom_jvp
    def run(*arrays: Any) -> Any:
        dtype = arrays[0].dtype

        def on_numbers(*numbers: Any) -> tuple[np.ndarray, ...]:
            results = compute(*(np.array(each, dtype=float) for each in numbers))
            return tuple(result.astype(dtype) for result in results)

        if not any(isinstance(array, jax.core.Tracer) for array in arrays):
            # A callback would be compiled anew for every call, and would change an error's type.
            return tuple(map(jax.numpy.asarray, on_numbers(*arrays)))
        results = tuple(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes)
        method = "broadcast_all" if function.takes_batches else "sequential"
        return jax.pure_callback(on_numbers, results, *arrays, vmap_method=method)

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
