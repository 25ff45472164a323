"""Write `qml.evolve` and `qml.exp` exactly as rotations, which every gradient method can follow.

PennyLane has no decomposition for the exponential of a sum, and cannot give one new parameters.
Its answers on an operation's parameters and decomposition need the same care, and are here too.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import networkx as nx
import numpy as np
import pennylane as qml
from pennylane.pauli import PauliSentence, PauliWord
from pennylane.tape import QuantumScript
from scipy.linalg import hadamard

from qnn import _bits
from qnn._arrays import concrete, is_traced, to_numpy
from qnn.simulator.measurements import up_to_date
from qnn.simulator.tapes.sentences import commute, with_constants

# Terms that do not commute take a rotation for each basis state of the wires that they join.
MOST_JOINED_WIRES = 10
_ROUNDING = 1e-14


@qml.transform
def expand_evolutions(tape: QuantumScript) -> tuple[Sequence[QuantumScript], Any]:
    """The same circuit with each evolution as its rotations, wherever it has them."""
    with qml.QueuingManager.stop_recording():
        expansions = [as_rotations(operation) for operation in tape.operations]
    if any(gates is not None for gates in expansions):
        pairs = zip(tape.operations, expansions, strict=True)
        operations = [
            gate for whole, gates in pairs for gate in ([whole] if gates is None else gates)
        ]
        tape = with_trainable_marked(tape.copy(operations=operations))
    return [tape], itemgetter(0)


def with_trainable_marked(tape: QuantumScript) -> QuantumScript:
    """A new tape takes all its parameters for trainable. This one knows which are."""
    parameters = tape.get_parameters(trainable_only=False)
    return tape.copy(trainable_params=sorted(qml.math.get_trainable_indices(parameters)))


def as_rotations(operation: Any, most_joined: int = MOST_JOINED_WIRES) -> list[Any] | None:
    """The gates of exp(−itH), global phase included, or of its controlled form, adjoint or power.

    Returns None for any other operation, if H is not known to be Hermitian or t to be real, and
    if terms that do not commute have traced coefficients or join over `most_joined` wires.
    """
    if isinstance(operation, qml.ops.Exp):
        time = _real_time(operation)
        return None if time is None else _evolution(up_to_date(operation.base), time, most_joined)
    if isinstance(operation, qml.ops.Pow) and isinstance(base := operation.base, qml.ops.Exp):
        # Any other power need not take the root that the matrix takes.
        time = _real_time(base) if isinstance(operation.z, int) else None
        return (
            None
            if time is None
            else as_rotations(qml.evolve(base.base, time * operation.z), most_joined)
        )
    if not isinstance(operation, qml.ops.Controlled | qml.ops.Adjoint | qml.ops.Conditional):
        return None
    if (gates := as_rotations(operation.base, most_joined)) is None:
        return None
    if isinstance(operation, qml.ops.Controlled):
        return [qml.ctrl(g, operation.control_wires, operation.control_values) for g in gates]
    if isinstance(operation, qml.ops.Conditional):
        return [qml.ops.Conditional(operation.meas_val, gate) for gate in gates]
    return [qml.adjoint(gate, lazy=False) for gate in reversed(gates)]


def mended_layer(operation: Any, controlled: bool = False) -> Any:
    """A layer of `qml.qaoa` in a form that decomposes rightly, or any other operation as it is."""
    if type(operation) is qml.ApproxTimeEvolution:
        hamiltonian, steps = (operation.hyperparameters[name] for name in ("hamiltonian", "n"))
        if (current := up_to_date(hamiltonian)) is not hamiltonian:
            operation = qml.ApproxTimeEvolution(current, operation.data[-1], steps)
    return with_constants(operation, controlled)


def decomposition(operation: Any) -> Sequence[Any] | None:
    """PennyLane's decomposition of an operation, or None if it has none that works.

    Some fail on a framework's arrays, where `default.qubit` takes the matrix and never finds out.
    If it does need the decomposition, it meets the same error, and raises it.
    """
    inner = operation
    while isinstance(inner, qml.ops.Controlled | qml.ops.Adjoint):
        inner = inner.base
    if type(inner) is qml.ops.Exp:
        # Asking whether `qml.exp` has a decomposition multiplies the user's coefficient in place.
        return as_rotations(operation)
    try:
        parts = operation.decomposition() if operation.has_decomposition else None
    except Exception:
        return None
    # The power of an evolution gives one operation, and no list.
    return [parts] if isinstance(parts, qml.operation.Operator) else parts


def batch_size(tape: QuantumScript) -> int | None:
    """As `tape.batch_size`, which takes longer to check a gate of plain numbers than to run it."""
    batched = (
        operation.batch_size is not None
        for operation in tape.operations
        if not all(
            isinstance(each, float) or getattr(each, "ndim", 1) == 0 for each in operation.data
        )
    )
    return tape.batch_size if any(batched) else None


def all_parameters(operation: Any) -> Sequence[Any]:
    """An operation's `data`, and the coefficients that an evolution leaves out of its own."""
    if not isinstance(operation, qml.ops.SymbolicOp):
        return operation.data
    # Some then come twice, which does no harm to a search for traced ones.
    return (*operation.data, *all_parameters(operation.base))


def _is_complex(value: Any) -> bool:
    return "complex" in str(getattr(value, "dtype", type(value)))


def _real_time(operation: Any) -> Any:
    if isinstance(operation, qml.ops.Evolution):
        return None if _is_complex(operation.param) else operation.param
    coefficient = concrete(operation.coeff)
    if coefficient is None or not _is_complex(coefficient) or coefficient.real.any():
        return None
    return -qml.math.imag(operation.coeff)


def _evolution(hamiltonian: Any, time: Any, most_joined: int) -> list[Any] | None:
    if hamiltonian.pauli_rep is None:
        if len(hamiltonian.wires) > most_joined or any(map(is_traced, hamiltonian.data)):
            return None
        return _in_eigenbasis(to_numpy(qml.matrix(hamiltonian)), hamiltonian.wires, time)
    gates = []
    for terms in _joined_terms(hamiltonian.pauli_rep):
        if any(_is_complex(w) and (is_traced(w) or to_numpy(w).imag) for w in terms.values()):
            return None
        wires = terms.wires
        if _commute(terms):
            weighted = (
                (word, qml.math.real(w) if _is_complex(w) else w) for word, w in terms.items()
            )
            gates += [_rotation(word, weight, time) for word, weight in weighted]
        elif len(wires) > most_joined or any(map(is_traced, terms.values())):
            return None
        else:
            constant = PauliSentence({word: to_numpy(weight) for word, weight in terms.items()})
            gates += _in_eigenbasis(constant.to_mat(wires), wires, time) or []
    return gates


def _joined_terms(sentence: PauliSentence) -> list[PauliSentence]:
    """The sum cut into parts that share no wire."""
    parts = nx.utils.UnionFind()
    for word in sentence:
        parts.union(*word)
    sums: dict[Any, PauliSentence] = {}
    for word, weight in sentence.items():
        part = (parts[next(iter(word))],) if word else ()
        sums.setdefault(part, PauliSentence())[word] = weight
    return list(sums.values())


def _commute(terms: PauliSentence) -> bool:
    one_letter_a_wire = len({pair for word in terms for pair in word.items()}) == len(terms.wires)
    return one_letter_a_wire or commute(terms)


def _rotation(word: PauliWord, weight: Any, time: Any) -> Any:
    if not is_traced(weight):
        # A plain number suits a time of any framework.
        weight = float(to_numpy(weight))
    if not word:
        return qml.GlobalPhase(weight * time)
    return qml.PauliRot(2 * weight * time, "".join(word.values()), list(word))


def _in_eigenbasis(matrix: np.ndarray, wires: Sequence[Any], time: Any) -> list[Any] | None:
    """exp(−itH) = V exp(−itD) V†, with the diagonal D as a sum of Z words."""
    if not np.allclose(matrix, matrix.conj().T, rtol=0, atol=_ROUNDING):
        return None
    values, vectors = np.linalg.eigh(matrix)
    weights = hadamard(len(values)) @ values / len(values)
    rotations = [
        _rotation(
            PauliWord({w: "Z" for w, bit in zip(wires, bits, strict=True) if bit}), weight, time
        )
        for bits, weight in zip(_bits.table(len(wires)), weights, strict=True)
        if abs(weight) > _ROUNDING * np.abs(values).max()
    ]
    return [qml.QubitUnitary(vectors.conj().T, wires), *rotations, qml.QubitUnitary(vectors, wires)]
