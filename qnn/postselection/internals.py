"""What postselection needs of PennyLane that it has no public call for."""

import inspect
from typing import Any, TypeVar

import pennylane as qml
from pennylane.transforms.core import BoundTransform

T = TypeVar("T")


def running_qnode(method: Any) -> qml.QNode | None:
    """The QNode in the innermost call of `method` that is under way, from the call stack."""
    frame, code = inspect.currentframe(), inspect.unwrap(method).__code__
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return None if frame is None else frame.f_locals[code.co_varnames[0]]


def viewed_as(kind: type[T], original: Any) -> T:
    """An instance of `kind` that shares every attribute with `original`.

    PennyLane's own copies of a QNode or a pipeline forget their subclass.
    """
    view = object.__new__(kind)
    view.__dict__ = original.__dict__
    return view


def split_device(device: Any) -> tuple[Any, list[BoundTransform]]:
    """A device without the transforms that were applied to it, and those, innermost first."""
    inner = device
    transforms: list[BoundTransform] = []
    while hasattr(inner, "original_device"):
        transforms.insert(0, BoundTransform(inner.transform, inner.targs, inner.tkwargs))
        inner = inner.original_device
    # `inner` itself would miss the wrapper's state, such as the recorder of `qml.snapshots`.
    return viewed_as(type(inner), device) if transforms else device, transforms


def is_whole_run(levels: slice, n_transforms: int) -> bool:
    """Whether `construct_batch` slices a QNode's pipeline so for "gradient" or "device"."""
    return levels.stop is None or levels.stop > n_transforms


class NamedMeasurement(qml.measurements.SampleMeasurement, qml.measurements.StateMeasurement):
    """A measurement that `qml.specs` and drawings list as "postselected"."""

    _shortname = "postselected"
