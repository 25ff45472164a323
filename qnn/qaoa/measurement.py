"""QAOA through circuits on a device: outcomes, and gradients by parameter shifts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pennylane as qml

from qnn import _bits
from qnn.devices.executor import Executor
from qnn.devices.kinds import BUILTIN, bits_per_wire
from qnn.devices.survivors import note_survivors
from qnn.errors import NoSurvivorsError
from qnn.qaoa import circuit
from qnn.qaoa.objectives import Objective
from qnn.qaoa.problem import Problem
from qnn.simulator import engine


def is_noisy(executor: Executor) -> bool:
    """Whether outcomes may leave the one-hot space."""
    return executor.noisy or bits_per_wire(executor.device) == 2


def require_room(executor: Executor, n_qubits: int) -> None:
    """Refuse a circuit that would take a general simulator past the free memory."""
    if getattr(executor.device, "name", executor.device) != BUILTIN:
        engine.require_memory(
            (2,) * n_qubits * bits_per_wire(executor.device),
            remedy=f"This device holds every state of all {n_qubits} qubits. Use fewer, or "
            "device=None, which holds only the valid states.",
        )


@dataclass(frozen=True)
class Outcomes:
    """The one-hot outcomes of one circuit. `shares` are of all shots, the dropped included."""

    bits: np.ndarray
    shares: np.ndarray

    @property
    def valid_share(self) -> float:
        return float(self.shares.sum())

    def probabilities(self) -> np.ndarray:
        return self.shares / self.valid_share

    def expectation(self, observable: np.ndarray) -> float:
        return float(self.probabilities() @ observable)

    def counts(self, shots: int) -> np.ndarray:
        return np.rint(self.shares * shots).astype(int)


def require_survivors(batch: Sequence[Outcomes], shots: int | None) -> None:
    """Raise if some circuit of the batch gave nothing one-hot."""
    shares = [outcomes.valid_share for outcomes in batch]
    note_survivors(sum(shares) * (shots or 1), len(shares) * (shots or 1))
    if not all(shares):
        raise NoSurvivorsError(
            f"None of the {f'{shots} shots' if shots else 'outcomes'} of a circuit had exactly one "
            "bit set in every one-hot group. Use more shots, a lower depth or fewer qubits "
            "(or, under the X mixer, the default penalty)."
        )


class Circuits:
    """Builds a problem's circuits at scaled angles, and reads their results."""

    def __init__(self, problem: Problem, mixer: str, shots: int | None) -> None:
        self.problem = problem
        self.shots = shots
        self._rotations = list(circuit.layer_rotations(problem, mixer))

    def tape(self, angles: np.ndarray) -> qml.tape.QuantumScript:
        own = (angles / (self.problem.scale, 1.0)).tolist()
        wires = range(self.problem.n_qubits)
        with qml.QueuingManager.stop_recording():
            gates = circuit.prepare(self.problem.encoding)
            for layer in own:
                gates += [r.kind(r.rate * layer[r.column], r.wires) for r in self._rotations]
            reading = qml.counts(wires=wires) if self.shots else qml.probs(wires=wires)
        return qml.tape.QuantumScript(gates, [reading], shots=self.shots)

    def read(self, result: dict | np.ndarray) -> Outcomes:
        if isinstance(result, dict):
            bits, counts = _bits.from_counts(result)
            shares = counts / counts.sum()
            valid = self.problem.encoding.valid(bits)
            return Outcomes(bits[valid].astype(float), shares[valid])
        encoding = self.problem.encoding
        bits = encoding.bits(encoding.unravel(np.arange(encoding.n_states)))
        return Outcomes(bits, np.asarray(result)[_bits.to_indices(bits)])

    def run(self, executor: Executor, tapes: Sequence[qml.tape.QuantumScript]) -> list[Outcomes]:
        require_room(executor, self.problem.n_qubits)
        return list(map(self.read, executor.run_circuits(tapes)))

    def values(
        self, executor: Executor, objective: Objective, settings: Sequence[np.ndarray]
    ) -> list[float]:
        """The objective over the valid outcomes at each of several angles, from one batch."""
        batch = self.run(executor, [self.tape(angles) for angles in settings])
        require_survivors(batch, self.shots)
        return [objective(self._scaled_costs(outcomes.bits))(outcomes)[0] for outcomes in batch]

    def _scaled_costs(self, bits: np.ndarray) -> np.ndarray:
        return (self.problem.bit_costs(bits) - self.problem.moments[0]) / self.problem.scale

    def value_and_grad(
        self, executor: Executor, objective: Objective, angles: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The objective over the valid outcomes, and its gradient, from one batch.

        The shift rule holds for unnormalised shares, so the valid share divides last.
        """
        tape = self.tape(angles)
        first = len(tape.operations) - len(angles) * len(self._rotations)
        tapes, terms = [tape], []
        for place, gate in enumerate(tape.operations[first:]):
            layer, index = divmod(place, len(self._rotations))
            rotation = self._rotations[index]
            rate = rotation.rate / (1.0 if rotation.column else self.problem.scale)
            for weight, shift in _shift_rule(rotation.kind is qml.IsingXY):
                gates = list(tape.operations)
                gates[first + place] = qml.ops.functions.bind_new_parameters(
                    gate, [gate.data[0] + shift]
                )
                tapes.append(tape.copy(operations=gates))
                terms.append((layer, rotation.column, weight * rate))
        centre, *shifted = self.run(executor, tapes)
        require_survivors([centre], self.shots)

        # The observable is needed on every outcome seen, the shifted circuits' included.
        bits = np.concatenate([outcomes.bits for outcomes in (centre, *shifted)])
        padded = Outcomes(bits, np.pad(centre.shares, (0, len(bits) - len(centre.bits))))
        value, observable, factor = objective(self._scaled_costs(bits))(padded)
        centred = observable - padded.expectation(observable)
        pieces = np.split(centred, np.cumsum([len(o.bits) for o in (centre, *shifted)]))[1:-1]
        gradient = np.zeros(angles.shape)
        for (layer, column, weight), outcomes, piece in zip(terms, shifted, pieces, strict=True):
            gradient[layer, column] += weight * (outcomes.shares @ piece)
        return value, gradient * factor / centre.valid_share


@cache
def _shift_rule(two_frequencies: bool) -> list[list[float]]:
    return qml.gradients.generate_shift_rule((0.5, 1.0) if two_frequencies else (1.0,)).tolist()
