"""Get a pub's bits on this computer: faithfully for a simulated backend, quickly for a dry run.

The circuits of a pub share no qubit, and no noise model here has crosstalk, so each is simulated
on its own.
"""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import ProbabilityMP
from qiskit import QuantumCircuit, transpile
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2

from qnn import _bits
from qnn.devices.ibm import trajectories
from qnn.devices.ibm.backends import Machine
from qnn.devices.ibm.circuits import FlatTape, Transpiled, to_qiskit
from qnn.devices.ibm.jobs import JobError
from qnn.devices.ibm.packing import Packing, Pub, assemble
from qnn.devices.ibm.placement import Placement
from qnn.devices.ibm.results import on_each_bit
from qnn.devices.ibm.trajectories import NO_NOISE
from qnn.simulator import memory

# Without noise, Aer takes wider circuits than this, some of which need no state vector.
_MOST_IDEAL_QUBITS = 20
# On the way to a result, a shot's bits are held this many times, and its outcome as two integers.
_COPIES, _INDEX_BYTES = 3, 16
_CIRCUITS_A_RUN = 256
_MOST_DENSITY_QUBITS = 12
# A density matrix may hold this many times the numbers of the state vectors that it replaces.
_DENSITY_ALLOWANCE = 4
# A dry run simulates circuits up to this width, and updates about so many amplitudes for each.
_MOST_FORECAST_QUBITS, _FORECAST_WORK = 18, 2**25
_FEWEST_TRAJECTORIES = 4
# Past this many shots in a batch, it draws probabilities without single shots if it can.
_MOST_FORECAST_SHOTS = 2**22
# Wider ones go to a truncated matrix product state, for a few of their rows.
_SAMPLED_ROWS, _BOND_DIMENSION = 4, 16


def is_plain_fake(backend: Any) -> bool:
    """Whether `backend` is a fake that its owner has not altered, so that we know its noise."""
    return (
        isinstance(backend, FakeBackendV2)
        and getattr(backend.run, "__func__", None) is FakeBackendV2.run
        and dict(backend.options) == dict(AerSimulator().options)
    )


def simulate(
    pub: Pub, backend: Any, noise: bool, noisy: bool, rng: np.random.Generator
) -> np.ndarray:
    """The bits, (rows, shots, bits), that the simulated `backend` gives for `pub`.

    Args:
        pub: What to run.
        backend: A fake backend, or another simulator.
        noise: False leaves out the backend's errors.
        noisy: Whether there are then any errors.
        rng: The source of every draw.
    """
    circuits = [placement.circuit for placement in pub.placements]
    bytes_a_shot = sum(_COPIES * circuit.shape.n_bits + _INDEX_BYTES for circuit in circuits)
    memory.require_bytes(
        len(pub.angles) * pub.shots * bytes_a_shot,
        f"Simulating {len(pub.angles) * len(circuits):,} circuits of {pub.shots:,} shots",
        "Use fewer rows or shots. qnn.dry_run prices a batch of any size.",
    )
    narrow = all(len(circuit.qubits) <= _MOST_IDEAL_QUBITS for circuit in circuits)
    if all(map(trajectories.takes, circuits)) and (is_plain_fake(backend) if noise else narrow):
        model = Machine.of(backend).noise if noise else NO_NOISE
        parts = [model.sample(*part, pub.shots, rng) for part in pub.parts()]
        return np.concatenate(parts, axis=-1)

    run = _own_run(backend, pub, noisy) if noise else AerSimulator().run
    if not pub.calibrates:
        return _run_parts(run, pub, rng)
    # Its rows are copies of the first and the last, and each row costs Aer a circuit.
    merged = pub._replace(angles=pub.angles[[0, -1]], shots=pub.shots * len(pub.angles) // 2)
    return _run_parts(run, merged, rng).reshape(len(pub.angles), pub.shots, -1)


def _run_parts(run: Callable[..., Any], pub: Pub, rng: np.random.Generator) -> np.ndarray:
    bound = (
        assemble((placement,), 1 + max(placement.qubits)).assign_parameters(row)
        for placement, angles in pub.parts()
        for row in angles
    )
    rows: list[np.ndarray] = []
    while some := list(islice(bound, _CIRCUITS_A_RUN)):
        rows += _run(run, some, pub.shots, rng)
    n_rows = len(pub.angles)
    return np.concatenate([rows[i : i + n_rows] for i in range(0, len(rows), n_rows)], axis=-1)


def _own_run(backend: Any, pub: Pub, noisy: bool) -> Callable[..., Any]:
    """`backend.run`, with the options that make it do what it should."""
    run = backend.run
    if (own := getattr(backend.options, "noise_model", None)) is not None:
        # A fake backend would overwrite its owner's model with the chip's.
        run = partial(copy.deepcopy(backend).run, noise_model=own)
    if noisy and getattr(backend.options, "method", None) in (None, "automatic"):
        # Left to choose for each circuit, Aer 0.17 corrupts the noise of a density matrix that
        # follows a state vector, and returns nearly all zeros for it.
        dense = all(_suits_density_matrix(each.circuit, pub.shots) for each in pub.placements)
        run = partial(run, method="density_matrix" if dense else "statevector")
    return run


def _suits_density_matrix(circuit: Transpiled, shots: int) -> bool:
    # It costs 2ⁿ state vectors, and serves all shots unless something is measured midway.
    runs_saved = _DENSITY_ALLOWANCE * (1 if circuit.measures_midway else shots)
    return len(circuit.qubits) <= min(math.log2(runs_saved), _MOST_DENSITY_QUBITS)


def _run(
    run: Callable[..., Any],
    circuits: Sequence[QuantumCircuit],
    shots: int,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    job = run(circuits, shots=shots, memory=True, seed_simulator=int(rng.integers(2**31)))
    result = job.result()
    if not result.success:
        raise JobError(f"The simulation failed: {result.status}", job.job_id())
    return [_bits.from_strings(result.get_memory(index)) for index in range(len(circuits))]


def forecast(
    packing: Packing, machine: Machine, noisy: bool, rng: np.random.Generator
) -> tuple[Any, ...]:
    """Likely results of a batch, for a dry run to go on with. They take little time at any size."""
    many = sum(len(tape.angles) * tape.shots for tape in packing.tapes) > _MOST_FORECAST_SHOTS
    if many and all(map(_wants_few_probabilities, packing.tapes)):
        erring = machine if noisy else None
        return tuple(
            _rough_shares(t, packing.circuits[t.shape], erring, rng) for t in packing.tapes
        )
    return packing.results([_likely_bits(pub, machine, noisy, rng) for pub in packing.pubs])


def _wants_few_probabilities(flat: FlatTape) -> bool:
    tape, shape = flat.tape, flat.shape
    # Each mid-circuit measurement is deferred onto a wire of its own.
    wires = shape.n_wires + shape.n_bits - len(shape.read)
    return (
        [(type(mp), mp.mv is None) for mp in tape.measurements] == [(ProbabilityMP, True)]
        and not tape.shots.has_partitioned_shots
        and 0 < len(flat.angles) * 2**wires <= _FORECAST_WORK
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


def _likely_bits(pub: Pub, machine: Machine, noisy: bool, rng: np.random.Generator) -> np.ndarray:
    parts = []
    for placement, angles in pub.parts():
        circuit = placement.circuit
        width = len(circuit.qubits)
        if width <= _MOST_FORECAST_QUBITS and trajectories.takes(circuit):
            work = len(angles) * pub.shots * (circuit.two_qubit_gates + width) * 2**width
            sharing = min(work / _FORECAST_WORK, pub.shots / _FEWEST_TRAJECTORIES)
            model = machine.noise if noisy else NO_NOISE
            parts.append(model.sample(placement, angles, pub.shots, rng, math.ceil(sharing)))
        else:
            parts.append(_rough_bits(placement, angles, pub.shots, machine if noisy else None, rng))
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
    return np.stack(_run(simulator.run, bound, shots, rng))
