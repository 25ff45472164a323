"""The parameter-shift rule for gates under a condition.

PennyLane differentiates them by finite differences, which with shots give errors of about 10⁵.
"""

from typing import Any

import pennylane as qml
from pennylane.ops import Conditional


class _Shiftable(Conditional):
    """Each branch is a trigonometric polynomial with the gate's own frequencies, or constant."""

    grad_method = "A"

    @property
    def parameter_frequencies(self) -> Any:
        return self.base.parameter_frequencies


@qml.QueuingManager.stop_recording()
def shift_conditionals(tape: qml.tape.QuantumScript, argnum: Any = None) -> Any:
    """A `fallback_fn` for `param_shift`, which raises on any other gate that has no shift rule."""
    ops = [
        _Shiftable(op.meas_val, op.base) if isinstance(op, Conditional) else op
        for op in tape.operations
    ]
    shiftable = tape.copy(operations=ops, trainable_params=tape.trainable_params)
    argnum = None if argnum is None else sorted(argnum)
    return qml.gradients.param_shift.tape_transform(shiftable, argnum=argnum, fallback_fn=None)
