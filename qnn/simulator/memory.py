"""Refuse what will not fit, before any of it is allocated."""

import math
import os
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import psutil

from qnn.errors import TooLargeError

# Bytes for each amplitude of a state.
AMPLITUDE_BYTES, TABLE_BYTES = 16, 8
# The state and the cost table.
ENERGY_BYTES = AMPLITUDE_BYTES + TABLE_BYTES
# Those and the adjoint state.
ADJOINT_BYTES = ENERGY_BYTES + AMPLITUDE_BYTES
# Those and an observable other than the cost.
GRADIENT_BYTES = ADJOINT_BYTES + TABLE_BYTES
# The states that default.qubit holds while it applies a gate, and while it draws shots.
_DEFAULT_STATES, _DEFAULT_SAMPLING_STATES = 4, 6
# The states that backpropagation keeps for each gate. autograd keeps those of fixed gates too.
_KEPT_BY_AUTOGRAD, _KEPT_BY_OTHERS = 2.5, 1.25
# Backpropagation adds two arrays to each that a computation holds.
GROWTH_A_DERIVATIVE = 3
# Lightning's adjoint method copies the state twice, and once more for each observable.
_ADJOINT_COPIES = 2
# Each of its threads takes these to apply a sum of observables, and one more holds the total.
_STATES_A_THREAD = 2
# A diagonal sparse observable with its indices, in the copies that reach lightning.
_SPARSE_STATES = 7
# A matrix or a density matrix with the work space to compute or to diagonalise it.
_MATRIX_COPIES = 3
# An entry of the dictionary of `qml.counts`.
COUNT_BYTES = 200
# Asking the system takes longer than a job below this size.
_ALWAYS_FITS = 2**26
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def _available() -> int:
    free, process = psutil.virtual_memory().available, psutil.Process()
    # Inside a container, psutil reports the host's memory.
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        free = min(free, int(limit) - process.memory_info().rss)
    # `ulimit -v`, which batch systems set too.
    if hasattr(psutil, "RLIMIT_AS"):
        most, _ = process.rlimit(psutil.RLIMIT_AS)
        if most != psutil.RLIM_INFINITY:
            free = min(free, most - process.memory_info().vms)
    return free


def is_free(n_bytes: int) -> bool:
    """Whether this much memory is free."""
    return n_bytes <= _ALWAYS_FITS or n_bytes <= _available()


def require_bytes(n_bytes: int, work: str, remedy: str) -> None:
    """Raise `TooLargeError`, which names the `work` and its size, unless this much is free."""
    if not is_free(n_bytes):
        # A Decimal holds sizes that overflow a float.
        raise TooLargeError(
            f"{work} needs {Decimal(n_bytes) / 2**30:.3g} GiB of memory, and "
            f"{_available() / 2**30:.3g} GiB is free. {remedy}"
        )


def fits(sizes: Sequence[int], bytes_each: int = GRADIENT_BYTES) -> bool:
    """Whether the free memory holds `bytes_each` bytes for each amplitude over these sizes."""
    return is_free(bytes_each * math.prod(map(int, sizes)))


def require_memory(
    sizes: Sequence[int],
    bytes_each: int = GRADIENT_BYTES,
    remedy: str = "Use fewer variables or fewer levels, or split the problem.",
) -> None:
    """Raise `TooLargeError`, with the size needed, unless the job `fits`."""
    count = math.prod(map(int, sizes))
    if count * bytes_each > _ALWAYS_FITS:
        require_bytes(count * bytes_each, f"Simulating {Decimal(count):.3g} amplitudes", remedy)


def circuit_bytes(
    device_name: str, n_wires: int, rows: int = 1, *, sampled: bool = False, backprop_gates: int = 0
) -> int:
    """The most memory that a simulator takes to give a circuit's probabilities or shots.

    Args:
        device_name: The simulator. Any other device takes 0.
        n_wires: The circuit's width.
        rows: The size of its batch.
        sampled: Whether it has shots.
        backprop_gates: The number of gates, if the device backpropagates through them.
    """
    if device_name in ("lightning.qubit", "qnn.simulator"):
        derived = lightning_bytes(n_wires, n_derived=int(backprop_gates > 0))
        return derived + (rows * TABLE_BYTES << n_wires)
    bits = {"default.qubit": n_wires, "default.mixed": 2 * n_wires}.get(device_name)
    if bits is None:
        return 0
    return default_bytes(bits, rows, sampled=sampled, backprop_gates=backprop_gates)


def default_bytes(
    n_wires: int,
    rows: int = 1,
    *,
    sampled: bool = False,
    backprop_gates: int = 0,
    framework: str = "autograd",
) -> int:
    """The memory of `default.qubit`'s states, with those kept to backpropagate in `framework`."""
    working = _DEFAULT_SAMPLING_STATES if sampled else _DEFAULT_STATES
    kept = backprop_gates * (_KEPT_BY_AUTOGRAD if framework == "autograd" else _KEPT_BY_OTHERS)
    return (working + math.ceil(kept)) * rows * AMPLITUDE_BYTES << n_wires


def lightning_bytes(
    n_wires: int, *, sums: bool = False, n_derived: int = 0, sparse: bool = False
) -> int:
    """The memory of `lightning.qubit`'s states.

    Args:
        n_wires: The circuit's width.
        sums: Whether an observable is a sum or a product, which is applied to a copy.
        n_derived: The observables that the adjoint method differentiates in one sweep.
        sparse: Whether one of those is a sparse matrix.
    """
    states = 1
    if n_derived:
        states += _ADJOINT_COPIES + n_derived
    elif sums:
        states += 1
    if sums:
        setting = os.environ.get("OMP_NUM_THREADS", "")
        threads = int(setting) if setting.isdigit() else os.cpu_count() or 1
        states += threads * _STATES_A_THREAD + min(threads, max(n_derived, 1))
    if sparse:
        states += _SPARSE_STATES
    return states * AMPLITUDE_BYTES << n_wires


def matrix_bytes(n_wires: int) -> int:
    """The memory to compute a dense matrix on this many wires."""
    return _MATRIX_COPIES * AMPLITUDE_BYTES << 2 * n_wires


def result_bytes(process: Any, n_wires: int, shots: Any) -> int:
    """The memory, beside the state, in which PennyLane computes one row of a measurement."""
    width, kind = len(process.wires) or n_wires, type(process).__name__
    if kind in ("PurityMP", "VnEntropyMP", "MutualInfoMP"):
        # These start from the density matrix of all the wires.
        return matrix_bytes(n_wires)
    if kind == "DensityMatrixMP":
        return matrix_bytes(width) + (_DEFAULT_STATES * AMPLITUDE_BYTES << n_wires)
    if kind == "StateMP":
        return 2 * AMPLITUDE_BYTES << n_wires
    table = 2 * TABLE_BYTES << width if kind == "ProbabilityMP" else 0
    if getattr(process, "all_outcomes", False):
        table = COUNT_BYTES << width
    # Each shot is a row of 64-bit integers, and is copied to pick out the measured wires.
    return table + 2 * TABLE_BYTES * width * (shots.total_shots or 0)
