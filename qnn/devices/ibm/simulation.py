"""Get a pub's bits from a simulated backend.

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
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2

from qnn import _bits
from qnn.devices.ibm import trajectories
from qnn.devices.ibm.backends import Machine
from qnn.devices.ibm.circuits import Transpiled
from qnn.devices.ibm.jobs import JobError
from qnn.devices.ibm.packing import Pub, assemble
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
    memory.require_bytes(
        bytes_of(pub),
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


def bytes_of(pub: Pub) -> int:
    """The memory that a pub's shots take on their way to results."""
    widths = (placement.circuit.shape.n_bits for placement in pub.placements)
    return len(pub.angles) * pub.shots * sum(_COPIES * width + _INDEX_BYTES for width in widths)


def _run_parts(run: Callable[..., Any], pub: Pub, rng: np.random.Generator) -> np.ndarray:
    bound = (
        assemble((placement,), 1 + max(placement.qubits)).assign_parameters(row)
        for placement, angles in pub.parts()
        for row in angles
    )
    rows: list[np.ndarray] = []
    while some := list(islice(bound, _CIRCUITS_A_RUN)):
        rows += run_circuits(run, some, pub.shots, rng)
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


def run_circuits(
    run: Callable[..., Any],
    circuits: Sequence[QuantumCircuit],
    shots: int,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """The bits, (shots, bits), that a simulator's `run` gives for each bound circuit."""
    job = run(circuits, shots=shots, memory=True, seed_simulator=int(rng.integers(2**31)))
    result = job.result()
    if not result.success:
        raise JobError(f"The simulation failed: {result.status}", job.job_id())
    return [_bits.from_strings(result.get_memory(index)) for index in range(len(circuits))]
