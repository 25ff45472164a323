"""Likely results of a circuit on a noisy backend, got quickly, for a dry run to go on with.

A shot in which any gate errs is taken to be uniformly random, and each bit is then misread at
its qubit's rate. That is a little pessimistic, since many errors leave most bits as they were.
"""

from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import ProbabilityMP
from qiskit import transpile
from qiskit_aer import AerSimulator

from qnn.devices.ibm_circuits import Compiled, to_qiskit
from qnn.devices.ibm_program import Program
from qnn.devices.ibm_readout import correct_all
from qnn.devices.ibm_results import results

_MAX_AMPLITUDES = 1 << 22
_MAX_WIRES = 16
# Larger circuits go to a matrix product state, for a few of their rows.
_SAMPLED_ROWS = 4
_BOND_DIMENSION = 16


def forecast(program: Program, compiled: Compiled, noisy: bool, rng: np.random.Generator) -> Any:
    """A result for the program's tape."""
    tape, shape = program.tape, program.shape
    rows, shots = len(program.angles), program.shots
    fidelity = compiled.fidelity if noisy else 1.0
    misread = compiled.readout_errors * noisy
    # Each mid-circuit measurement is deferred onto a wire of its own.
    wires = shape.n_wires + shape.n_bits - len(shape.read)
    small = wires <= _MAX_WIRES and rows << wires <= _MAX_AMPLITUDES
    if not small or any(mp.mv is not None for mp in tape.measurements):
        bits = _sample_some_rows(program, rng)
        spoilt = rng.random((len(bits), shots, 1)) > fidelity
        bits ^= rng.random(bits.shape) < np.where(spoilt, 0.5, misread)
        return results(program, bits[np.arange(rows) % len(bits)])

    width = len(shape.read)
    exact = tape.copy(measurements=[qml.probs(wires=program.read_labels)], shots=None)
    (shares,) = qml.execute([exact], qml.device("default.qubit"), diff_method=None, cache=False)
    shares = fidelity * np.reshape(shares, (-1, 1 << width)) + (1 - fidelity) / (1 << width)
    flips = misread[:width, None, None]
    shares = correct_all(shares, (1 - flips) * np.eye(2) + flips * (1 - np.eye(2)))
    counts = rng.multinomial(shots, shares / shares.sum(axis=1, keepdims=True))
    only_probs = [type(mp) for mp in tape.measurements] == [ProbabilityMP]
    if only_probs and not tape.shots.has_partitioned_shots:
        # The bulk of any training run, which can do without single shots.
        return counts[0] / shots if tape.batch_size is None else counts / shots
    outcomes = np.repeat(np.arange(counts.size), counts.ravel()).reshape(rows, shots)
    outcomes = rng.permuted(outcomes, axis=1)
    return results(program, (outcomes[..., None] >> np.arange(width)[::-1] & 1).astype(np.uint8))


def _sample_some_rows(program: Program, rng: np.random.Generator) -> np.ndarray:
    simulator = AerSimulator(
        method="matrix_product_state", matrix_product_state_max_bond_dimension=_BOND_DIMENSION
    )
    basis = ["cx", "u", "if_else", "measure", "reset"]
    circuit = transpile(to_qiskit(program.shape), basis_gates=basis, optimization_level=0)
    angles = program.angles[:, [parameter.index for parameter in circuit.parameters]]
    chosen = angles[np.linspace(0, len(angles) - 1, min(len(angles), _SAMPLED_ROWS), dtype=int)]
    result = simulator.run(
        [circuit.assign_parameters(row) for row in chosen],
        shots=program.shots,
        memory=True,
        seed_simulator=int(rng.integers(2**31)),
    ).result()
    text = "".join("".join(result.get_memory(row)) for row in range(len(chosen)))
    bits = np.frombuffer(text.encode(), dtype=np.uint8) - ord("0")
    return bits.reshape(len(chosen), program.shots, -1)
