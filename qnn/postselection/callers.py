"""Refuse those of PennyLane's tools that would be wrong, and that are not transforms.

A transform shows in the QNode's pipeline, where `ordering` finds it. These tools only call the
QNode, often through a user's cost function, or take its tape, so they are found on the call stack.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from types import FrameType

import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from qnn import _arrays
from qnn._internals import Call, call_under_way
from qnn.postselection.light_cone import light_cone

_USE_GRADIENTS = "Use SPSAOptimizer, or one that takes gradients, such as AdamOptimizer."
_USE_A_GRID = "Evaluate the QNode on a fine grid, and take numpy.fft.fftn of that."
# These fit a finite Fourier series to a few values. With each is what to do in its place.
FIT_A_SERIES = {
    qml.RotosolveOptimizer: _USE_GRADIENTS,
    qml.RotoselectOptimizer: _USE_GRADIENTS,
    qml.fourier.reconstruct: _USE_A_GRID,
    qml.fourier.coefficients: _USE_A_GRID,
}
# These read the QNode's tape, and can serve none that postselects.
READ_THE_TAPE = {
    qml.QNSPSAOptimizer: f"a postselection cannot be run backwards. {_USE_GRADIENTS}",
    qml.ShotAdaptiveOptimizer: f"a ratio cannot be had from single shots. {_USE_GRADIENTS}",
    qml.fourier.qnode_spectrum: f"a ratio has no finite Fourier spectrum. {_USE_A_GRID}",
}


@dataclass
class _FirstValue:
    """The call of the objective that gave a tool its first value, and the light cones in it.

    There are several if the objective runs a QNode on each row of some data.
    """

    call: FrameType
    cones: set[Hashable] = field(default_factory=set)


def require_finite_spectrum(tape: QuantumScript) -> None:
    """Raise if a tool that fits a Fourier series has varied the chance that `tape` succeeds.

    While that chance stays as it is, the division only scales the series, and the tool is right.
    """
    call = call_under_way(*FIT_A_SERIES)
    if call is None:
        return
    if _has_varied(light_cone(tape), call):
        raise ValueError(
            f"{call.tool.__name__} assumes a finite Fourier spectrum, but it varies a gate that "
            "comes before a postselection, which makes the result a ratio that has none. "
            f"{FIT_A_SERIES[call.tool]} Or vary only gates that cannot affect the postselection."
        )


def refuse_tape_readers() -> None:
    """Raise if the postselected circuit that is being built is for one of `READ_THE_TAPE`."""
    if call := call_under_way(*READ_THE_TAPE):
        raise ValueError(
            f"{call.tool.__name__} cannot take a postselected circuit: {READ_THE_TAPE[call.tool]}"
        )


def _has_varied(gates: list[Operator], call: Call) -> bool:
    """Whether these gates may differ from those that gave the tool its first value."""
    # Under jax.jit the later values are computed without Python, and so unseen.
    if any(_arrays.concrete(value) is None for op in gates for value in op.data):
        return True
    # `coefficients` may ask for all of its values as one batch.
    if call.variables.get("use_broadcasting") and any(op.batch_size for op in gates):
        return True
    cone = tuple(map(_fingerprint, gates))
    first = call.remembered(_FirstValue(call.callee))
    if first.call is call.callee:
        first.cones.add(cone)
    return cone not in first.cones


def _fingerprint(op: Operator) -> Hashable:
    # `op.hash` rounds as NumPy's print options say, and differs between frameworks.
    _, structure = qml.pytrees.flatten(op)
    return repr(structure), *(np.add(_arrays.to_numpy(each), 0j).tobytes() for each in op.data)
