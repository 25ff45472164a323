"""Likely results of a batch, for a dry run to go on with. They take little time at any size."""

import math
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import ProbabilityMP
from qiskit import transpile
from qiskit_aer import AerSimulator

from qnn.devices.ibm import simulation, trajectories
from qnn.devices.ibm.backends import Machine
from qnn.devices.ibm.circuits import FlatTape, Transpiled, to_qiskit
from qnn.devices.ibm.packing import Packing, Pub
from qnn.devices.ibm.placement import Placement
from qnn.devices.ibm.plan import CutShort
from qnn.devices.ibm.results import on_each_bit
from qnn.devices.ibm.trajectories import NO_NOISE
from qnn.simulator import memory

# Circuits up to this width are simulated, with about so many updates of an amplitude for each.
_MOST_QUBITS, _WORK = 18, 2**25
_FEWEST_TRAJECTORIES = 4
# Wider ones go to a truncated matrix product state, for a few of their rows.
_SAMPLED_ROWS, _BOND_DIMENSION = 4, 16
# Past the first number of shots in a batch, probabilities are drawn without single shots. Past
# the second, any other measurement ends the dry run.
_MANY_SHOTS, _MOST_SHOTS = 2**22, 2**26


def forecast(
    packing: Packing, machine: Machine, noisy: bool, rng: np.random.Generator
) -> tuple[Any, ...]:
    """Each tape's result, under the machine's noise if `noisy`."""
    tapes, erring = packing.tapes, machine if noisy else None
    shots = sum(len(tape.angles) * tape.shots for tape in tapes)
    if shots > _MANY_SHOTS and all(map(_wants_few_probabilities, tapes)):
        return tuple(_rough_shares(t, packing.circuits[t.shape], erring, rng) for t in tapes)
    if shots > _MOST_SHOTS or not memory.is_free(sum(map(simulation.bytes_of, packing.pubs))):
        raise CutShort
    return packing.results([_likely_bits(pub, erring, rng) for pub in packing.pubs])


def _wants_few_probabilities(flat: FlatTape) -> bool:
    tape, shape = flat.tape, flat.shape
    # Each mid-circuit measurement is deferred onto a wire of its own.
    wires = shape.n_wires + shape.n_bits - len(shape.read)
    return (
        [(type(mp), mp.mv is None) for mp in tape.measurements] == [(ProbabilityMP, True)]
        and not tape.shots.has_partitioned_shots
        and 0 < len(flat.angles) * 2**wires <= _WORK
    )


def _rough_shares(
    flat: FlatTape, circuit: Transpiled, noisy: Machine | None, rng: np.random.Generator
) -> np.ndarray:
    """The shares of the outcomes that `_rough_bits` would give."""
    # Observables have already been rotated onto Z.
    read = qml.probs(wires=flat.tape.measurements[0].wires)
    exact = flat.tape.copy(measurements=[read], shots=None)
    (ideal,) = qml.execute([exact], qml.device("default.qubit"), diff_method=None, cache=False)
    size = ideal.shape[-1]
    fidelity, misread = _error_rates(Placement(circuit, circuit.qubits), noisy)
    flips = misread[None, : len(read.wires), None, None]
    shares = np.broadcast_to(fidelity * ideal + (1 - fidelity) / size, (len(flat.angles), size))
    shares = on_each_bit(shares, (1 - flips) * np.eye(2) + flips * (1 - np.eye(2)))
    drawn = rng.multinomial(flat.shots, shares / shares.sum(axis=1, keepdims=True)) / flat.shots
    return drawn[0] if flat.tape.batch_size is None else drawn


def _error_rates(placement: Placement, noisy: Machine | None) -> tuple[float, np.ndarray]:
    """The chance that no gate errs in a shot, and that each of its bits is misread."""
    if noisy is None:
        return 1.0, np.zeros(placement.circuit.shape.n_bits)
    misread = np.mean(noisy.noise.misreadings(placement), axis=1)
    return math.exp(misread.sum() - noisy.chip.expected_errors(placement)), misread


def _likely_bits(pub: Pub, noisy: Machine | None, rng: np.random.Generator) -> np.ndarray:
    parts = []
    for placement, angles in pub.parts():
        circuit = placement.circuit
        width = len(circuit.qubits)
        if width <= _MOST_QUBITS and trajectories.takes(circuit):
            work = len(angles) * pub.shots * (circuit.two_qubit_gates + width) * 2**width
            sharing = min(work / _WORK, pub.shots / _FEWEST_TRAJECTORIES)
            model = NO_NOISE if noisy is None else noisy.noise
            parts.append(model.sample(placement, angles, pub.shots, rng, math.ceil(sharing)))
        else:
            parts.append(_rough_bits(placement, angles, pub.shots, noisy, rng))
    return np.concatenate(parts, axis=-1)


def _rough_bits(
    placement: Placement,
    angles: np.ndarray,
    shots: int,
    noisy: Machine | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """A shot in which a gate errs is uniformly random. The rest are ideal, but for misreading."""
    circuit = placement.circuit
    bits = rng.integers(2, size=(len(angles), shots, circuit.shape.n_bits), dtype=np.uint8)
    fidelity, misread = _error_rates(placement, noisy)
    clean = rng.random(bits.shape[:2]) < fidelity
    if clean.any():
        some = _sample_some_rows(circuit, angles, shots, rng)
        bits[clean] = some[np.arange(len(angles)) * len(some) // len(angles)][clean]
    return bits ^ (rng.random(bits.shape) < misread)


def _sample_some_rows(
    transpiled: Transpiled, angles: np.ndarray, shots: int, rng: np.random.Generator
) -> np.ndarray:
    simulator = AerSimulator(
        method="matrix_product_state", matrix_product_state_max_bond_dimension=_BOND_DIMENSION
    )
    basis = ["cx", "u", "if_else", "measure", "reset"]
    circuit = transpile(to_qiskit(transpiled.shape), basis_gates=basis, optimization_level=0)
    bound = []
    for row in np.array_split(angles, min(len(angles), _SAMPLED_ROWS)):
        # An angle that transpiling removed changes no outcome.
        values = dict(zip(transpiled.angle_columns, row[0], strict=True))
        bound.append(
            circuit.assign_parameters([values.get(p.index, 0) for p in circuit.parameters])
        )
    return np.stack(simulation.run_circuits(simulator.run, bound, shots, rng))
