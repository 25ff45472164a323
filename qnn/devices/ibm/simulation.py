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
from qiskit import QuantumCircuit, transpile
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2

from qnn import _bits
from qnn.devices.ibm import trajectories
from qnn.devices.ibm.backends import Machine
from qnn.devices.ibm.circuits import Transpiled, to_qiskit
from qnn.devices.ibm.jobs import JobError
from qnn.devices.ibm.packing import Pub, assemble
from qnn.devices.ibm.placement import Placement
from qnn.devices.ibm.trajectories import NO_NOISE

# Without noise, Aer takes wider circuits than this, some of which need no state vector.
_MOST_IDEAL_QUBITS = 20
_CIRCUITS_A_RUN = 256
_MOST_DENSITY_QUBITS = 12
# A dry run simulates circuits up to this width, and updates about so many amplitudes for each.
_MOST_FORECAST_QUBITS, _FORECAST_WORK = 18, 2**25
_FEWEST_TRAJECTORIES = 4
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
    if isinstance(backend, FakeBackendV2):
        # A fake backend overwrites its options with the chip's noise, even its owner's model.
        own = backend.options.noise_model
        run = partial(copy.deepcopy(backend).run, **({} if own is None else {"noise_model": own}))
    if noisy and getattr(backend.options, "method", None) in (None, "automatic"):
        # Left to choose for each circuit, Aer 0.17 corrupts the noise of a density matrix that
        # follows a state vector, and returns nearly all zeros for it.
        dense = all(_suits_density_matrix(each.circuit, pub.shots) for each in pub.placements)
        run = partial(run, method="density_matrix" if dense else "statevector")
    return run


def _suits_density_matrix(circuit: Transpiled, shots: int) -> bool:
    # It costs 2ⁿ state vectors, and serves all shots unless something is measured midway.
    runs_saved = 16 if circuit.measures_midway else 4 * shots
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


def forecast(pub: Pub, machine: Machine, noisy: bool, rng: np.random.Generator) -> np.ndarray:
    """Likely bits for `pub`, for a dry run to go on with. They take little time at any size."""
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
    misread, gate_errors = np.zeros(circuit.shape.n_bits), 0.0
    if noisy is not None:
        misread = np.mean(noisy.noise.misreadings(placement), axis=1)
        gate_errors = noisy.chip.expected_errors(placement) - misread.sum()
    clean = rng.random(bits.shape[:2]) < math.exp(-gate_errors)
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
