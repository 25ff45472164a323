"""Simulate a transpiled circuit under a backend's noise, by quantum trajectories.

The noise is the model of Qiskit's fake backends: after each gate, depolarisation and then
relaxation, which together have the gate's reported error; and a misreading of each measured bit.
Aer sets up each row of angles as a circuit of its own, and a packed fit has a million rows. Here
all the shots of a row in which no gate errs share one state vector.
"""

import math
from functools import cache, lru_cache, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import ParameterExpression

from qnn._compiled import compiled
from qnn.devices.ibm.circuits import Transpiled
from qnn.devices.ibm.placement import Placement
from qnn.simulator import memory

# The kinds of step. A final measurement is no step, since all are drawn together at the end.
_RZ, _GATE, _MEASURE, _RESET = range(4)
_STEP_FIELDS, _NONE = 6, -1
_PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
# The most Kraus operators that a channel on two qubits needs.
_OPERATORS = 16
_kernel = compiled(fastmath={"contract"})


class _Steps(NamedTuple):
    """A circuit as arrays.

    Attributes:
        table: A row for each step: its kind, two qubits, an index (of its RZ angle, its gate or
            its bit), and the bit and value of its condition.
        final: A row for each final measurement: its qubit and its bit.
        weights: With `offsets`, the affine map from a row of angles to the RZ angles.
        gates: The distinct (name, qubits) of the other gates, with their matrices.
    """

    table: np.ndarray
    final: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    gates: dict[tuple[str, tuple[int, ...]], np.ndarray]


class Noise:
    """A backend's errors, built as its gates come into use.

    Args:
        target: The gates with their errors and durations, or None for no noise.
        properties: IBM's fuller calibration, if any, which tells misread 0s from misread 1s.
    """

    def __init__(self, target: Any = None, properties: Any = None) -> None:
        self._target, self._properties = target, properties
        self.channel = cache(self._channel)
        self._arrays = lru_cache(maxsize=512)(self._placed)

    def sample(
        self,
        placement: Placement,
        angles: np.ndarray,
        shots: int,
        rng: np.random.Generator,
        shots_a_trajectory: int = 1,
    ) -> np.ndarray:
        """Bits of shape (rows, shots, bits). Shots that share a trajectory are not independent."""
        steps, n_qubits = _steps(placement.circuit), len(placement.qubits)
        memory.require_bytes(
            (2 * memory.AMPLITUDE_BYTES + 2 * memory.TABLE_BYTES) << n_qubits,
            f"Simulating {n_qubits} qubits of a fake backend",
            "qnn.dry_run prices circuits of any width.",
        )
        phases = np.exp(1j * (angles @ steps.weights + steps.offsets))
        bits = np.zeros((len(angles), shots, placement.circuit.shape.n_bits), dtype=np.uint8)
        arrays = steps.table, steps.final, *self._arrays(placement)
        _sample(*arrays, phases, n_qubits, shots_a_trajectory, rng, bits)
        return bits

    def misreadings(self, placement: Placement) -> np.ndarray:
        """For each bit of a shot, the chances that a 0 and a 1 are misread."""
        readers = placement.circuit.readers
        return np.array([self.misreading(name, placement.qubits[q]) for name, q in readers], float)

    def misreading(self, name: str, qubit: int) -> tuple[float, float]:
        """The same for one measurement on one qubit."""
        error = self._calibration(name, (qubit,))[0]
        if self._properties is None or name != "measure":
            return error, error
        known = self._properties.qubit_property(qubit)
        up, down = (known.get(key, [error])[0] for key in ("prob_meas1_prep0", "prob_meas0_prep1"))
        return up, down

    def _calibration(self, name: str, qubits: tuple[int, ...]) -> tuple[float, float]:
        """An instruction's error and duration."""
        known = self._target is not None and self._target.get(name, {}).get(qubits)
        return (known.error or 0.0, known.duration or 0.0) if known else (0.0, 0.0)

    def _channel(self, name: str, qubits: tuple[int, ...]) -> np.ndarray:
        """The Kraus operators of a gate's noise, likeliest first."""
        error, duration = self._calibration(name, qubits)
        size = 2 ** len(qubits)
        relaxation = _tensor([self._relaxation(qubit, duration) for qubit in qubits])
        traces = np.abs(np.trace(relaxation, axis1=1, axis2=2))
        fidelity = (traces @ traces / size + 1) / (size + 1)
        # Depolarisation makes up what relaxation leaves of the error.
        missing = max(min(error, size / (size + 1)) - (1 - fidelity), 0)
        each = min(size * missing / (size * fidelity - 1) / size**2, 1 / (size**2 - 1))
        chances = np.append(max(1 - each * (size**2 - 1), 0), np.full(size**2 - 1, each))
        depolarisation = np.sqrt(chances)[:, None, None] * _tensor([_PAULIS] * len(qubits))
        both = (relaxation[:, None] @ depolarisation).reshape(-1, size**2)
        _, weights, operators = np.linalg.svd(both, full_matrices=False)
        return (weights[:, None] * operators).reshape(-1, size, size)

    def _relaxation(self, qubit: int, duration: float) -> np.ndarray:
        """The Kraus operators of decay and dephasing, by the qubit's T1 and T2."""
        known = self._target.qubit_properties if duration else None
        t1 = (known and known[qubit].t1) or math.inf
        t2 = min((known and known[qubit].t2) or math.inf, 2 * t1)
        stays, coherence = math.exp(-duration / t1), math.exp(-duration / t2)
        dephased = math.sqrt(max(stays - coherence**2, 0))
        decay = [[0, math.sqrt(1 - stays)], [0, 0]]
        return np.array([np.diag([1, coherence]), np.diag([0, dephased]), decay])

    def _placed(self, placement: Placement) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each gate's noisy operators, a bound on its chance to err, and the misreadings."""
        gates = _steps(placement.circuit).gates
        operators = np.zeros((len(gates), _OPERATORS, 4, 4), dtype=complex)
        bounds = np.zeros(len(gates))
        for index, ((name, on), matrix) in enumerate(gates.items()):
            channel = self.channel(name, tuple(placement.qubits[qubit] for qubit in on))
            operators[index, : len(channel), : len(matrix), : len(matrix)] = channel @ matrix
            bounds[index] = 1 - np.linalg.norm(channel[0], -2) ** 2
        return operators, np.clip(bounds, 0, np.nextafter(1, 0)), self.misreadings(placement)


def _tensor(channels: list[np.ndarray]) -> np.ndarray:
    """The operators of one channel on each qubit. As in Qiskit, the first is least significant."""
    return np.array([reduce(np.kron, each[::-1]) for each in product(*channels)])


NO_NOISE = Noise()


@lru_cache(maxsize=512)
def takes(circuit: Transpiled) -> bool:
    """Whether the circuit is in today's gates, of which only RZ has an angle."""
    return all(
        each.operation.name in ("rz", "delay")
        or (not each.operation.params and len(each.qubits) <= 2)
        for each in circuit.instructions
    )


@lru_cache(maxsize=512)
def _steps(circuit: Transpiled) -> _Steps:
    instructions = [each for each in circuit.instructions if each.operation.name != "delay"]
    last_use = {qubit: i for i, each in enumerate(instructions) for qubit in each.qubits}
    tested = {each.when[0] for each in instructions if each.when}
    table, final = [], []
    rotations: list[Any] = []
    gates: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}
    indices: dict[tuple[str, tuple[int, ...]], int] = {}
    for i, (operation, qubits, column, when) in enumerate(instructions):
        if column is not None and last_use[qubits[0]] == i and column not in tested:
            final.append((qubits[0], column))
            continue
        if column is not None:
            kind, index = _MEASURE, column
        elif operation.name == "reset":
            kind, index = _RESET, _NONE
        elif operation.name == "rz":
            kind, index = _RZ, len(rotations)
            rotations.append(operation.params[0])
        else:
            kind, index = _GATE, indices.setdefault((operation.name, qubits), len(indices))
            gates[operation.name, qubits] = operation.to_matrix()
        table.append((kind, *(*qubits, _NONE)[:2], index, *(when or (_NONE, 0))))

    position = {parameter: i for i, parameter in enumerate(circuit.circuit.parameters)}
    weights, offsets = np.zeros((len(position), len(rotations))), np.zeros(len(rotations))
    for index, angle in enumerate(rotations):
        if isinstance(angle, ParameterExpression):
            for parameter in angle.parameters:
                weights[position[parameter], index] = float(angle.gradient(parameter))
            angle = angle.bind(dict.fromkeys(angle.parameters, 0.0))
        offsets[index] = float(angle)
    steps = np.array(table, dtype=np.int64).reshape(-1, _STEP_FIELDS)
    return _Steps(steps, np.array(final, dtype=np.int64).reshape(-1, 2), weights, offsets, gates)


@_kernel
def _sample(
    table: np.ndarray,
    final: np.ndarray,
    operators: np.ndarray,
    bounds: np.ndarray,
    misread: np.ndarray,
    phases: np.ndarray,
    n_qubits: int,
    shots_a_trajectory: int,
    rng: np.random.Generator,
    bits: np.ndarray,
) -> None:
    """Fill `bits`. Each shot waits an exponential time for an error, which may never come."""
    rates = -np.log1p(-bounds)
    # A shot that waits at least this long meets no error.
    clean_from = 0.0
    for kind, _, _, index, _, _ in table:
        if kind == _GATE:
            clean_from += rates[index]
        elif kind != _RZ:
            # A measurement or a reset sends each shot its own way.
            clean_from = np.inf
    states = np.empty((2, 1 << n_qubits), dtype=np.complex128)
    pending = np.empty((n_qubits, 2, 2), dtype=np.complex128)
    clean, erring = np.empty(1 << n_qubits), np.empty(1 << n_qubits)
    record = np.zeros(len(misread), dtype=np.uint8)
    circuit = table, operators, bounds, rates, misread
    for row in range(len(bits)):
        has_clean, uses_left = False, 0
        for shot in range(bits.shape[1]):
            wait = rng.standard_exponential()
            if wait >= clean_from:
                if not has_clean:
                    _evolve(*circuit, phases[row], np.inf, rng, states, pending, record, clean)
                    has_clean = True
                outcome = _draw(clean, rng.random())
            else:
                if not uses_left:
                    _evolve(*circuit, phases[row], wait, rng, states, pending, record, erring)
                    uses_left = shots_a_trajectory
                uses_left -= 1
                outcome = _draw(erring, rng.random())
            for column in range(len(record)):
                bits[row, shot, column] = record[column]
            for i in range(len(final)):
                bit, column = outcome >> final[i, 0] & 1, final[i, 1]
                bits[row, shot, column] = bit ^ (rng.random() < misread[column, bit])


@_kernel
def _draw(cumulative: np.ndarray, uniform: float) -> int:
    return np.searchsorted(cumulative, uniform * cumulative[-1], side="right")


@_kernel
def _evolve(
    table: np.ndarray,
    operators: np.ndarray,
    bounds: np.ndarray,
    rates: np.ndarray,
    misread: np.ndarray,
    phases: np.ndarray,
    wait: float,
    rng: np.random.Generator,
    states: np.ndarray,
    pending: np.ndarray,
    record: np.ndarray,
    cumulative: np.ndarray,
) -> None:
    """Run one trajectory. Its mid-circuit bits go to `record`, its outcomes to `cumulative`.

    One-qubit gates gather in `pending`, so that only two-qubit gates pass over the state.
    """
    state, spare = states[0], states[1]
    state[:] = 0
    state[0] = 1
    for qubit in range(len(pending)):
        _set_identity(pending, qubit)
    for i in range(len(table)):
        kind, first, second, index = table[i, 0], table[i, 1], table[i, 2], table[i, 3]
        tested, wanted = table[i, 4], table[i, 5]
        if tested != _NONE and record[tested] != wanted:
            continue
        if kind == _RZ:
            pending[first, 1, 0] *= phases[index]
            pending[first, 1, 1] *= phases[index]
        elif kind == _GATE:
            which = 0
            wait -= rates[index]
            if wait < 0:
                # The chance to err is at most the bound, and only now is the true one worked out.
                _settle(state, pending)
                left = rng.random() * bounds[index]
                for other in range(1, _OPERATORS):
                    for k in range(len(state)):
                        spare[k] = state[k]
                    _apply(spare, pending, operators[index, other], first, second)
                    left -= _settle_qubit(spare, pending, first)
                    if left < 0:
                        which = other
                        break
                wait = rng.standard_exponential()
            _apply(state, pending, operators[index, which], first, second)
        else:
            _settle(state, pending)
            # The chance of a 1 is what is left of the state after projecting onto it.
            pending[first, 0, 0] = 0
            for k in range(len(state)):
                spare[k] = state[k]
            bit = int(rng.random() < _settle_qubit(spare, pending, first))
            pending[first] = 0
            pending[first, 0 if kind == _RESET else bit, bit] = 1
            if kind == _MEASURE:
                record[index] = bit ^ (rng.random() < misread[index, bit])
    _settle(state, pending)
    total = 0.0
    for k in range(len(state)):
        total += state[k].real ** 2 + state[k].imag ** 2
        cumulative[k] = total


@_kernel
def _settle(state: np.ndarray, pending: np.ndarray) -> None:
    """Apply every pending gate, and normalise the state."""
    squared_norm = 1.0
    for qubit in range(len(pending)):
        squared_norm = _settle_qubit(state, pending, qubit)
    scale = 1 / math.sqrt(squared_norm)
    for k in range(len(state)):
        state[k] *= scale


@_kernel
def _settle_qubit(state: np.ndarray, pending: np.ndarray, qubit: int) -> float:
    """Apply one qubit's pending gate, and return the state's squared norm."""
    a, b = pending[qubit, 0, 0], pending[qubit, 0, 1]
    c, d = pending[qubit, 1, 0], pending[qubit, 1, 1]
    _set_identity(pending, qubit)
    total = 0.0
    for k in range(len(state) // 2):
        low = _with_zero_at(k, qubit)
        high = low | 1 << qubit
        x, y = a * state[low] + b * state[high], c * state[low] + d * state[high]
        state[low], state[high] = x, y
        total += x.real**2 + x.imag**2 + y.real**2 + y.imag**2
    return total


@_kernel
def _apply(
    state: np.ndarray, pending: np.ndarray, gate: np.ndarray, first: int, second: int
) -> None:
    """Add a one-qubit gate to those pending, or apply a two-qubit gate after its qubits' own."""
    if second == _NONE:
        for j in range(2):
            x, y = pending[first, 0, j], pending[first, 1, j]
            pending[first, 0, j] = gate[0, 0] * x + gate[0, 1] * y
            pending[first, 1, j] = gate[1, 0] * x + gate[1, 1] * y
        return
    m = np.zeros((4, 4), dtype=np.complex128)
    for k in range(4):
        for j in range(4):
            before = pending[first, k & 1, j & 1] * pending[second, k >> 1, j >> 1]
            for i in range(4):
                m[i, j] += gate[i, k] * before
    _set_identity(pending, first)
    _set_identity(pending, second)
    for k in range(len(state) // 4):
        i0 = _with_zero_at(_with_zero_at(k, min(first, second)), max(first, second))
        i1, i2 = i0 | 1 << first, i0 | 1 << second
        a, b, c, d = state[i0], state[i1], state[i2], state[i1 | i2]
        state[i0] = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3] * d
        state[i1] = m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3] * d
        state[i2] = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3] * d
        state[i1 | i2] = m[3, 0] * a + m[3, 1] * b + m[3, 2] * c + m[3, 3] * d


@_kernel
def _set_identity(pending: np.ndarray, qubit: int) -> None:
    pending[qubit, 0, 0] = pending[qubit, 1, 1] = 1
    pending[qubit, 0, 1] = pending[qubit, 1, 0] = 0


@_kernel
def _with_zero_at(index: int, position: int) -> int:
    """`index` with a 0 bit inserted at `position`."""
    return (index >> position << position + 1) | (index & (1 << position) - 1)
