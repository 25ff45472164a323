"""Every use of another library's private names, for which it offers no public way.

Each has a test in tests/test_internals.py, which fails by name if the library changes.
"""

import copy
import inspect
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

from autograd.tracer import isbox

# PennyLane


def running_qnode(method: Any) -> Any:
    """The QNode in the innermost call of `method` that is under way, from the call stack."""
    frame, code = inspect.currentframe(), inspect.unwrap(method).__code__
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return None if frame is None else frame.f_locals[code.co_varnames[0]]


class Call(NamedTuple):
    """A call of one of PennyLane's tools that has not returned yet.

    Attributes:
        tool: The function or class.
        variables: The local variables of the function that the user called, with its arguments.
        callee: The call that the tool is waiting for, such as one of the user's objective.
    """

    tool: Any
    variables: MutableMapping[str, Any]
    callee: FrameType

    def remembered[T](self, first: T) -> T:
        """What was first given to this method during the call. It is freed when the call ends."""
        # Python keeps extra keys among a frame's variables, for debuggers.
        return self.variables.setdefault("__qnn__", first)


def call_under_way(*tools: Any) -> Call | None:
    """The outermost call on the stack into a module that defines one of `tools`."""
    by_module = {tool.__module__: tool for tool in tools}
    frame, calls = sys._getframe(), []
    while (caller := frame.f_back) is not None:
        if tool := by_module.get(caller.f_globals.get("__name__")):
            calls.append(Call(tool, caller.f_locals, frame))
        frame = caller
    return calls[-1]._replace(callee=calls[0].callee) if calls else None


def viewed_as[T](kind: type[T], original: Any) -> T:
    """An instance of `kind` that shares every attribute with `original`.

    PennyLane's own copies of a QNode or a pipeline forget their subclass.
    """
    view = object.__new__(kind)
    view.__dict__ = original.__dict__
    return view


def split_device(device: Any) -> tuple[Any, list[Any]]:
    """A device without the transforms that were applied to it, and those, innermost first."""
    from pennylane.transforms.core import BoundTransform

    inner = device
    transforms: list[Any] = []
    while hasattr(inner, "original_device"):
        transforms.insert(0, BoundTransform(inner.transform, inner.targs, inner.tkwargs))
        inner = inner.original_device
    # `inner` itself would miss the wrapper's state, such as the recorder of `qml.snapshots`.
    return viewed_as(type(inner), device) if transforms else device, transforms


def is_whole_run(levels: slice, n_transforms: int) -> bool:
    """Whether `construct_batch` slices a QNode's pipeline so for "gradient" or "device"."""
    return levels.stop is None or levels.stop > n_transforms


class NamedPostselected:
    """A base for a measurement that `qml.specs` and drawings list as "postselected"."""

    _shortname = "postselected"


def sample_dtype(process: Any) -> Any:
    """The `dtype` that `qml.sample` was given, or None. It has no public attribute."""
    return process._dtype


def lightning_without_state(device: Any) -> Any:
    """A Lightning device's copy that holds no C++ state; any other device as it is.

    Once it has run, such a device cannot be pickled or copied deeply. It rebuilds a missing state.
    """
    if not hasattr(device, "_statevector"):
        return device
    device = copy.copy(device)
    device._statevector = None
    return device


# Qiskit Runtime


def ibm_instance(backend: Any) -> str | None:
    """The instance of an IBM account that a backend's jobs are billed to."""
    return vars(backend).get("_instance")


@contextmanager
def posting_once(backend: Any) -> Iterator[None]:
    """Stop the Runtime from posting a job again after a server error: the first may be running."""
    from urllib3.util import Retry

    # Jobs go through the service's active client, whichever instance the backend is of.
    http = backend.service._get_api_client()._session
    adapter = http.get_adapter(http.base_url)
    own = adapter.max_retries
    # urllib3's own class repeats every method but POST.
    kept = ("total", "connect", "backoff_factor", "status_forcelist")
    adapter.max_retries = Retry(**{name: getattr(own, name) for name in kept})
    try:
        yield
    finally:
        adapter.max_retries = own


# numba


def set_cache(dispatcher: Any, cache: Any) -> None:
    """Give a compiled function a cache other than the one that `cache=True` would."""
    dispatcher._cache = cache


def load_cached(cache: Any, signature: Any, context: Any) -> Any:
    """A function's machine code from its cache, without first importing numba's whole compiler."""
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    return cache._load_overload(signature, context)


# autograd, torch and jax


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
