"""A `Function` as one torch operation, which `torch.func` can transform too."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from qnn._arrays import is_transformed
from qnn._frameworks.function import Function, Jacobian, Pullback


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
    return torch.from_numpy(np.asarray(values, order="C")).to(like)


def _is_followed(*tensors: torch.Tensor) -> bool:
    """Whether what a backward pass computes from these will be differentiated or mapped in turn."""
    return torch.is_grad_enabled() or any(map(is_transformed, tensors))


def _rows(tensor: torch.Tensor, axis: int | None, size: int) -> torch.Tensor:
    """`tensor` with the axis that is mapped over in front."""
    return tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


class _Value(torch.autograd.Function):
    """Returns the function's value and its pullback."""

    @staticmethod
    def forward(*arguments: Any) -> tuple[torch.Tensor, Pullback]:
        # torch matches the arguments to their names on every call, which is slow if they have any.
        function, gradient, *tensors = arguments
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
        context.n_pulled, context.jacobian = 0, None
        context.save_for_backward(x)
        context.save_for_forward(x)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[torch.Tensor | None, ...]:
        (x,) = context.saved_tensors
        if _is_followed(x, cotangents[0]):
            gradient = _Gradient.apply(context.function, context.pullback, x, cotangents[0])
        else:
            # Recording the gradient would take longer than a small network's own arithmetic.
            gradient = _pull_back(context, x, cotangents[0])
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


def _pull_back(context: Any, x: torch.Tensor, cotangent: torch.Tensor) -> torch.Tensor:
    """The gradient by one pullback, or from the whole Jacobian where that is the better way."""
    function, pullback = context.function, context.pullback
    context.n_pulled += 1
    # A Hessian pulls back once for each parameter, and the Jacobian only once for each result.
    if isinstance(pullback, Jacobian) or context.n_pulled <= max(cotangent.numel(), 1):
        # With `vectorize=True`, torch maps over the cotangents and refuses to show their numbers.
        try:
            numbers = _numbers(cotangent)
        except RuntimeError:
            pass
        else:
            return _tensor(pullback(numbers), x)
    if context.jacobian is None:
        context.jacobian = _tensor(function.jacobian(pullback), x)
    return (cotangent.unsqueeze(-1) * context.jacobian).sum_to_size(x.shape)


class _Gradient(torch.autograd.Function):
    """The pullback of a cotangent. Its own derivatives come from the function's reference."""

    @staticmethod
    def forward(function: Function, pullback: Pullback, x: Any, cotangent: Any) -> torch.Tensor:
        return _tensor(pullback(_numbers(cotangent)), x)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        context.reference, context.pullbacks = inputs[0].reference, {}
        context.save_for_backward(*inputs[2:])
        context.save_for_forward(*inputs[2:])

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[torch.Tensor | None, ...]:
        # A Hessian pulls back once for each row, and one trace of the reference serves them all.
        followed = _is_followed(*context.saved_tensors, cotangents[0])
        if followed not in context.pullbacks:
            trace = _followed_pullback if followed else _final_pullback
            context.pullbacks[followed] = trace(context.reference, *context.saved_tensors)
        return None, None, *context.pullbacks[followed](cotangents[0])

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> torch.Tensor:
        gradient = partial(_reference_gradient, context.reference)
        return _push_forward(gradient, context.saved_tensors, tangents[2:])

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


def _reference_gradient(reference: Any, x: torch.Tensor, cotangent: torch.Tensor) -> torch.Tensor:
    return torch.func.vjp(reference, x)[1](cotangent)[0]


def _followed_pullback(reference: Any, x: torch.Tensor, cotangent: torch.Tensor) -> Any:
    """The pullback of the reference's gradient, to x and to the cotangent."""
    return torch.func.vjp(partial(_reference_gradient, reference), x, cotangent)[1]


@torch.enable_grad()
def _final_pullback(reference: Any, x: torch.Tensor, cotangent: torch.Tensor) -> Any:
    """The same with no derivative of its own, which spares the overhead of `torch.func`."""
    x, cotangent = x.detach().requires_grad_(), cotangent.detach().requires_grad_()
    gradient = torch.autograd.grad(reference(x), x, cotangent, create_graph=True)
    return partial(
        torch.autograd.grad, gradient, (x, cotangent), retain_graph=True, materialize_grads=True
    )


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
