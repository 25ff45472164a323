"""A `Function` as one torch operation, which `torch.func` can transform too."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from qnn._arrays import is_transformed
from qnn._frameworks.function import Function, Pullback


@torch.compiler.disable
def call(function: Function, x: torch.Tensor, *constants: torch.Tensor) -> torch.Tensor:
    return _Value.apply(function, _wants_gradient(x), x, *constants)[0]


def stack(values: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack(list(values)).double()


def _wants_gradient(x: torch.Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


def _numbers(tensor: torch.Tensor) -> np.ndarray:
    # A copy, since the pullback may be called after an optimiser has changed the tensor in place.
    return np.array(tensor.numpy(force=True), dtype=float)


def _tensor(values: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    return torch.as_tensor(np.asarray(values, order="C"), dtype=like.dtype, device=like.device)


def _rows(tensor: torch.Tensor, axis: int | None, size: int) -> torch.Tensor:
    """`tensor` with the axis that is mapped over in front."""
    return tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


class _Value(torch.autograd.Function):
    """Returns the function's value and its pullback."""

    @staticmethod
    def forward(function: Function, gradient: bool, *tensors: torch.Tensor) -> tuple[Any, Pullback]:
        numbers = [_numbers(each) for each in tensors]
        if gradient:
            value, pullback = function.value_and_pullback(*numbers)
            return _tensor(value, tensors[0]), pullback

        def late_pullback(cotangent: np.ndarray) -> np.ndarray:
            # Nested transforms can ask for a gradient that did not show when the value was taken.
            return function.value_and_pullback(*numbers)[1](cotangent)

        return _tensor(function.value(*numbers), tensors[0]), late_pullback

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Any, Pullback]) -> None:
        context.function, _, x, *constants = inputs
        context.pullback, context.n_constants = output[1], len(constants)
        context.save_for_backward(x)
        context.save_for_forward(x)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[torch.Tensor | None, ...]:
        (x,) = context.saved_tensors
        # In a plain backward() nothing follows the gradient, and recording it would take longer
        # than a small network's own arithmetic.
        followed = torch.is_grad_enabled() or any(map(is_transformed, (x, cotangents[0])))
        pull_back = _Gradient.apply if followed else _Gradient.forward
        gradient = pull_back(context.function, context.pullback, x, cotangents[0])
        return None, None, gradient, *[None] * context.n_constants

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> tuple[torch.Tensor, None]:
        if not context.function.has_reference:
            raise NotImplementedError(
                "Under torch, parameter-shift has no forward mode. Use reverse mode, as in "
                "backward() or torch.func.jacrev, or diff_method='backprop' on a simulator."
            )
        return _push_forward(context.function.reference, context.saved_tensors, tangents[2:3]), None

    @staticmethod
    def vmap(
        info: Any, axes: Sequence[Any], function: Function, gradient: bool, *given: Any
    ) -> Any:
        tensors = [_rows(*pair, info.batch_size) for pair in zip(given, axes[2:], strict=True)]
        gradient = gradient or _wants_gradient(tensors[0])
        if function.takes_batches:
            return _Value.apply(function, gradient, *tensors), (0, None)
        rows = [_Value.apply(function, gradient, *row) for row in zip(*tensors, strict=True)]
        values, pullbacks = zip(*rows, strict=True)

        def pullback(cotangents: np.ndarray) -> np.ndarray:
            return np.stack([pull(each) for pull, each in zip(pullbacks, cotangents, strict=True)])

        return (torch.stack(values), pullback), (0, None)


# torch asks for this on every call, and working it out is most of that call's overhead.
_Value.forward.__signature__ = inspect.signature(_Value.forward)  # type: ignore[attr-defined]


class _Gradient(torch.autograd.Function):
    """The pullback of a cotangent. Its own derivatives come from the function's reference."""

    @staticmethod
    def forward(function: Function, pullback: Pullback, x: Any, cotangent: Any) -> torch.Tensor:
        return _tensor(pullback(_numbers(cotangent)), x)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        function = inputs[0]
        context.reference = lambda x, cotangent: torch.func.vjp(function.reference, x)[1](
            cotangent
        )[0]
        context.pullbacks = {}
        context.save_for_backward(*inputs[2:])
        context.save_for_forward(*inputs[2:])

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[torch.Tensor | None, ...]:
        # A Hessian pulls back once for each row, and one trace of the reference serves them all.
        recording = torch.is_grad_enabled()
        if recording not in context.pullbacks:
            context.pullbacks[recording] = torch.func.vjp(
                context.reference, *context.saved_tensors
            )[1]
        return None, None, *context.pullbacks[recording](cotangents[0])

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> torch.Tensor:
        return _push_forward(context.reference, context.saved_tensors, tangents[2:])

    @staticmethod
    def vmap(
        info: Any, axes: Sequence[Any], function: Any, pullback: Any, x: Any, cotangent: Any
    ) -> Any:
        cotangents = _rows(cotangent, axes[3], info.batch_size)
        if axes[2] is None:
            rows = [_Gradient.apply(function, pullback, x, each) for each in cotangents]
            return torch.stack(rows), 0
        # The value was mapped over x too, so the pullback already takes the whole batch.
        return _Gradient.apply(_Mapped(function), pullback, x.movedim(axes[2], 0), cotangents), 0


class _Mapped:
    """Stands for a function over one more leading axis, where only its reference is needed."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        return torch.stack([self._function.reference(row) for row in x])


def _push_forward(reference: Any, inputs: Sequence[Any], tangents: Sequence[Any]) -> torch.Tensor:
    # Forward mode does not nest, so this transposes the backward pass.
    result, pullback = torch.func.vjp(reference, *inputs)[:2]
    return torch.func.vjp(pullback, result)[1](tuple(tangents))[0]
