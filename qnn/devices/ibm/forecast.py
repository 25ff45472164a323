"""Likely results of a circuit on a noisy backend, got quickly, for a dry run to go on with.

A shot in which any gate errs is taken to be uniformly random, and each bit is then misread at
its qubit's rate.
"""

from collections import Counter
from itertools import takewhile
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import ProbabilityMP
from qiskit import transpile
from qiskit_aer import AerSimulator

from qnn import _bits
from qnn.devices.ibm.circuits import Compiled, to_qiskit
from qnn.devices.ibm.program import Program, Shape
from qnn.devices.ibm.readout import on_each_bit
from qnn.devices.ibm.results import results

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
        some = _sample_some_rows(program, rng)
        bits = some[np.arange(rows) % len(some)]
        return results(program, _spoil(bits, shape, fidelity, misread, rng))

    width = len(shape.read)
    exact = tape.copy(measurements=[qml.probs(wires=program.read_labels)], shots=None)
    (shares,) = qml.execute([exact], qml.device("default.qubit"), diff_method=None, cache=False)
    shares = np.reshape(shares, (-1, 1 << width))
    shares = np.broadcast_to(shares / shares.sum(axis=1, keepdims=True), (rows, 1 << width))
    only_probs = [type(mp) for mp in tape.measurements] == [ProbabilityMP]
    if only_probs and not tape.shots.has_partitioned_shots:
        # The bulk of any training run, which can do without single shots.
        flips = misread[:width, None, None]
        confusions = (1 - flips) * np.eye(2) + flips * (1 - np.eye(2))
        shares = on_each_bit(fidelity * shares + (1 - fidelity) / (1 << width), confusions)
        drawn = rng.multinomial(shots, shares) / shots
        return drawn[0] if tape.batch_size is None else drawn
    counts = rng.multinomial(shots, shares)
    outcomes = np.repeat(np.arange(counts.size), counts.ravel()).reshape(rows, shots)
    bits = _bits.from_indices(rng.permuted(outcomes, axis=1), width)
    return results(program, _spoil(bits.astype(np.uint8), shape, fidelity, misread[:width], rng))


def _spoil(
    bits: np.ndarray, shape: Shape, fidelity: float, misread: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    spoilt = rng.random((*bits.shape[:2], 1)) > fidelity
    flips = spoilt & (rng.random(bits.shape) < 0.5)
    # A wire that only copies another at the very end copies its errors too, and adds few.
    uses = Counter(wire for gate in shape.gates if len(gate.wires) > 1 for wire in gate.wires)
    for gate in takewhile(lambda gate: gate.name == "CNOT", reversed(shape.gates)):
        if uses[gate.wires[1]] == 1 and set(gate.wires) <= set(shape.read):
            source, copy = map(shape.read.index, gate.wires)
            own = rng.random(bits.shape[:2]) > fidelity ** (2 / uses.total())
            flips[..., copy] = flips[..., source] ^ own
    return bits ^ flips ^ (rng.random(bits.shape) < misread)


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
    return np.stack([_bits.from_strings(result.get_memory(row)) for row in range(len(chosen))])
