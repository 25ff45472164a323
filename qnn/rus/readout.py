"""Run postselected circuits on a device, and read what the successful shots show."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.tape import QuantumScript

from qnn import _bits
from qnn.devices.executor import Executor
from qnn.devices.kinds import bits_per_wire
from qnn.errors import TooLargeError
from qnn.postselection.deferral import Deferral
from qnn.postselection.transform import probabilities_of
from qnn.simulator.repairs import MIXES_ROWS_FROM

MAX_SIMULATED_WIRES = 26
# Amplitudes in one broadcast circuit: enough to hide the cost of building it.
BATCH_AMPLITUDES = 2**20
# Past this, a simulator samples retries shot by shot sooner than it holds a wire for each.
MAX_DEFERRED_WIRES = 18
MAX_DENSE_WIRES = 12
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


def joint(
    executor: Executor,
    gates: Callable[[slice], None],
    n_circuits: int,
    read: Sequence[int],
    wires: Callable[[bool], int],
    shots: int | None,
    backprop: bool = False,
) -> Any:
    """P(success, bits on `read`) of each circuit, of shape (circuits, 2^len(read)), in one job.

    `gates(part)` queues the circuits in `part`, broadcast. `wires(dynamic)` is their width.
    """
    dynamic, n_wires = checked_width(executor, shots, wires)
    mixed = bits_per_wire(executor.device) == 2
    drawn_here = not dynamic and executor.device in EXACT_SIMULATORS
    device_shots = None if drawn_here else shots
    # PennyLane does not broadcast shot-by-shot simulation.
    alone = dynamic or (backprop and n_wires >= MIXES_ROWS_FROM)
    step = 1 if alone else max(1, BATCH_AMPLITUDES >> n_wires * (2 if mixed else 1))
    step = n_circuits if executor.hardware else step
    counted = device_shots is not None and n_wires > MAX_DENSE_WIRES
    tapes = []
    for start in range(0, n_circuits, step):
        part = slice(start, start + step)
        tape = deferred(lambda part=part: gates(part), read, dynamic)  # type: ignore[misc]
        measured = tape.measurements[0].wires
        measurement, probabilities = probabilities_of(measured, mixed and backprop)
        measurement = qml.counts(wires=measured) if counted else measurement
        tapes.append(tape.copy(measurements=[measurement], shots=device_shots))
    results = executor.run_circuits(tapes, diff_method="backprop" if backprop else None)
    if counted:
        tallies = (counts for result in results for counts in np.ravel(result))
        return np.array([_successes(counts, len(read)) for counts in tallies])
    # The flags come first, so success is the first block.
    blocks = [
        result.reshape(-1, result.shape[-1])[:, : 2 ** len(read)]
        for result in map(probabilities, results)
    ]
    found = qml.math.concatenate(blocks)
    return draw(found, shots, executor.rng) if drawn_here and shots else found


def _successes(counts: dict[str, int], n_read: int) -> np.ndarray:
    bits, numbers = _bits.from_counts(counts)
    passed = ~bits[:, :-n_read].any(axis=1)
    outcomes = _bits.to_indices(bits[passed, -n_read:])
    return np.bincount(outcomes, numbers[passed], 2**n_read) / numbers.sum()
