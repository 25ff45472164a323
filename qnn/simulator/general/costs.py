"""Estimate which of `lightning.qubit` and `default.qubit` runs a tape sooner.

Lightning applies a gate many times sooner, and its gradients keep no states. But it takes a batch
one row at a time, from Python, while `default.qubit` takes all at once, can be compiled, and has
BLAS for wide matrices. Only the ratios of these costs count, and only roughly: near a tie, either
simulator will do.
"""

from typing import NamedTuple

import pennylane as qml
from pennylane.tape import QuantumScript

from qnn._internals import Tracing
from qnn.simulator.evolutions import batch_size
from qnn.simulator.general.on_default import diagonalised_widths


class GateCost(NamedTuple):
    """The time of one gate in nanoseconds, measured on benchmarks/bench_general.py's circuits.

    Attributes:
        fixed: The time in Python.
        per_amplitude: The time for each amplitude of the state.
        per_entry: The further time for each amplitude and each column of a gate given as a matrix.
    """

    fixed: float
    per_amplitude: float
    per_entry: float

    def time(self, n_gates: int, n_columns: int, n_amplitudes: int) -> float:
        each = n_gates * self.per_amplitude + n_columns * self.per_entry
        return n_gates * self.fixed + n_amplitudes * each


# Each pair is for a value and for a gradient.
_LIGHTNING = GateCost(8_000, 0.7, 0.8), GateCost(30_000, 3, 2.4)
_DEFAULT = {
    "numpy": (GateCost(40_000, 6, 0.16), GateCost(400_000, 40, 0.4)),
    "autograd": (GateCost(100_000, 10, 0.16), GateCost(400_000, 40, 0.4)),
    "torch": (GateCost(100_000, 6, 0.16), GateCost(300_000, 16, 0.4)),
    "jax": (GateCost(300_000, 6, 0.16), GateCost(2_000_000, 20, 0.4)),
}
_COMPILED = GateCost(0, 4, 0.16), GateCost(0, 9, 0.4)
# A matrix on fewer wires costs no more than a named gate.
_WIDE_MATRIX = 3


def default_is_quicker(tape: QuantumScript, traced: Tracing | None, framework: str) -> bool:
    """Whether it is, for at most a first derivative, if it would compute in this framework."""
    order, mapped, compiled, _ = traced or Tracing()
    rows = mapped * (batch_size(tape) or 1)
    observables = [process.obs for process in tape.measurements if process.obs is not None]
    matrices = [
        len(each.wires)
        for each in (*tape.operations, *observables)
        if type(each) in (qml.QubitUnitary, qml.Hermitian) and len(each.wires) >= _WIDE_MATRIX
    ]
    if rows == 1 and not (compiled or matrices):
        return False
    if any(isinstance(each, qml.SparseHamiltonian) for each in observables):
        return False
    # A template is taken to have a gate for each wire. Without matrices, the count cancels.
    n_gates = sum(1 if each.has_matrix else len(each.wires) for each in tape.operations)
    work = n_gates, sum(2**width for width in matrices)
    n_amplitudes = 2 ** len(tape.wires)
    costs = _COMPILED if compiled else _DEFAULT.get(framework, _DEFAULT["numpy"])
    # Finding eigenvectors takes about a nanosecond for the cube of their number.
    diagonalising = sum(8**width for width in diagonalised_widths(tape))
    on_default = costs[order].time(*work, rows * n_amplitudes) + diagonalising
    return on_default < rows * _LIGHTNING[order].time(*work, n_amplitudes)
