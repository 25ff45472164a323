"""Run postselected circuits on a device, and read what the successful shots show."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.tape import QuantumScript

from qnn import _bits
from qnn.devices.executor import Executor
from qnn.devices.kinds import bits_per_wire
from qnn.errors import TooLargeError
from qnn.postselection.deferral import Deferral
from qnn.postselection.readers import probabilities_of
from qnn.simulator import memory
from qnn.simulator.repairs import MIXES_ROWS_FROM

MAX_SIMULATED_WIRES = 26
# Amplitudes in one broadcast circuit: enough to hide the cost of building it.
BATCH_AMPLITUDES = 2**20
# Past this, a simulator samples retries shot by shot sooner than it holds a wire for each.
MAX_DEFERRED_WIRES = 18
# Past this, shots are asked for as counts and not as a table of every outcome.
MAX_DENSE_WIRES = 12
# With their temporary copies.
BYTES_PER_OUTCOME, BYTES_PER_SAMPLED_BIT = 64, 24
# Given by name, these are asked for probabilities and the shots are drawn from those: the same
# distribution as their own sampling, at a cost that does not grow with the shots.
EXACT_SIMULATORS = ("default.qubit", "default.mixed", "lightning.qubit")


def draw(probabilities: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
    """Frequencies in `shots` draws along the last axis. What is missing from 1 is failure."""
    probabilities = np.maximum(probabilities, 0)
    total = probabilities.sum(-1, keepdims=True)
    outcomes = np.concatenate([probabilities, np.maximum(1 - total, 0)], -1) / np.maximum(total, 1)
    return rng.multinomial(shots, outcomes)[..., :-1] / shots


def runs_retries(executor: Executor, shots: int | None, wires: Callable[[bool], int]) -> bool:
    """Whether the device itself measures in mid-circuit, or gets a wire for each try."""
    deferred_wires = wires(False)
    too_wide = shots is not None and deferred_wires > MAX_DEFERRED_WIRES
    return executor.hardware or (too_wide and wires(True) < deferred_wires)


def wire_limit(executor: Executor) -> int:
    simulated = MAX_SIMULATED_WIRES // (bits_per_wire(executor.device) or 1)
    if executor.max_wires is None:
        return simulated
    return (
        min(executor.max_wires, simulated) if bits_per_wire(executor.device) else executor.max_wires
    )


def checked_width(
    executor: Executor, shots: int | None, wires: Callable[[bool], int]
) -> tuple[bool, int]:
    """Whether the circuit runs with real retries, and its wires if the device has enough."""
    dynamic = runs_retries(executor, shots, wires)
    n_wires = wires(dynamic)
    if n_wires > wire_limit(executor):
        raise TooLargeError(
            f"The circuit needs {n_wires} wires, and the device takes {wire_limit(executor)}. "
            "Lower the order or the tries. The built-in simulator's formulas need no wires."
        )
    return dynamic, n_wires


def deferred(gates: Callable[[], None], read: Sequence[int], dynamic: bool) -> QuantumScript:
    """The circuit with no postselection, measuring its flags and then the wires `read`."""
    recorded = qml.tape.make_qscript(gates)()
    deferral = Deferral(QuantumScript(recorded.operations, [qml.probs(wires=read)]), None, dynamic)
    return QuantumScript(deferral.operations, [qml.probs(wires=[*deferral.flags, *read])])


class PostselectedCircuits(ABC):
    """The circuit half of a `Task`: circuits of one shape, each read for P(success, bits).

    A subclass says what the gates are, and adds `simulate` and `read`.

    Attributes:
        shape: Shifts, and rows. The circuits are all the rows of one shift, then of the next.
    """

    shape: tuple[int, int]

    def __init__(
        self, executor: Executor, shots: int | None, backprop: bool, read_wires: Sequence[int]
    ) -> None:
        self.executor, self.shots = executor, shots
        self.backprop, self.read_wires = backprop, read_wires

    @abstractmethod
    def wires(self, dynamic: bool) -> int:
        """The circuit's width, with real retries or with a wire for each try."""

    @abstractmethod
    def gates(self, part: int | slice) -> None:
        """Queue one circuit, or a broadcast slice of them."""

    @property
    def n_wires(self) -> int:
        return self.wires(self._dynamic)

    @property
    def simulation_bytes(self) -> int:
        return math.prod(self.shape) * BYTES_PER_OUTCOME << len(self.read_wires)

    def circuits(self) -> list[QuantumScript]:
        dynamic, n_wires = checked_width(self.executor, self.shots, self.wires)
        memory.require_bytes(self.simulation_bytes, "Reading these circuits", "Pass fewer rows.")
        shots = None if self._drawn_here else self.shots
        tapes = []
        for part in self.tape_contents():
            tape = deferred(partial(self.gates, part), self.read_wires, dynamic)
            wires = tape.measurements[0].wires
            measurement = qml.counts(wires=wires) if self._counted else self._readout(wires)[0]
            tapes.append(tape.copy(measurements=[measurement], shots=shots))
        if shots:
            require_room_for_shots(self.executor, shots, n_wires)
        return tapes

    def frequencies(self, results: Sequence[Any], rng: np.random.Generator) -> Any:
        """P(success, bits read) from the device's results, of shape (circuits, 2^bits)."""
        n_read = len(self.read_wires)
        if self._counted:
            tallies = (counts for result in results for counts in np.ravel(result))
            return np.array([_successes(counts, n_read) for counts in tallies])
        probabilities = self._readout(qml.wires.Wires(self.read_wires))[1]
        # The flags come first, so success is the first block.
        blocks = [
            result.reshape(-1, result.shape[-1])[:, : 2**n_read]
            for result in map(probabilities, results)
        ]
        found = qml.math.concatenate(blocks)
        return draw(found, self.shots, rng) if self._drawn_here and self.shots else found

    def tape_contents(self) -> Sequence[int | slice]:
        """Which circuits go in each tape."""
        n_circuits = math.prod(self.shape)
        if self.executor.hardware:
            # A tape for each shift keeps all the shifts of a row on the same qubits.
            size = self.shape[1]
        elif self._dynamic or (self.backprop and self.n_wires >= MIXES_ROWS_FROM):
            # PennyLane does not broadcast shot-by-shot simulation.
            size = 1
        else:
            size = BATCH_AMPLITUDES >> self.n_wires * (bits_per_wire(self.executor.device) or 1)
        if n_circuits <= 1 or (size <= 1 and not self.executor.hardware):
            return range(n_circuits)
        return [slice(start, start + size) for start in range(0, n_circuits, size)]

    def _readout(self, wires: Any) -> tuple[Any, Callable[[Any], Any]]:
        return probabilities_of(wires, self.backprop and bits_per_wire(self.executor.device) == 2)

    @property
    def _dynamic(self) -> bool:
        return runs_retries(self.executor, self.shots, self.wires)

    @property
    def _drawn_here(self) -> bool:
        return not self._dynamic and self.executor.device in EXACT_SIMULATORS

    @property
    def _counted(self) -> bool:
        return self.shots is not None and not self._drawn_here and self.n_wires > MAX_DENSE_WIRES


def require_room_for_shots(executor: Executor, shots: int, n_wires: int) -> None:
    """Refuse more shots than a simulator, which holds every one, has memory for."""
    if not executor.hardware:
        n_bytes = shots * n_wires * BYTES_PER_SAMPLED_BIT
        memory.require_bytes(n_bytes, f"Holding {shots:,} shots", "Use fewer shots.")


def _successes(counts: dict[str, int], n_read: int) -> np.ndarray:
    bits, numbers = _bits.from_counts(counts)
    passed = ~bits[:, :-n_read].any(axis=1)
    outcomes = _bits.to_indices(bits[passed, -n_read:])
    return np.bincount(outcomes, numbers[passed], 2**n_read) / numbers.sum()
