"""Starting states: the factors of a given vector, and the few amplitudes that gates prepare."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from qnn._compiled import compiled
from qnn.simulator.kernels import paulis
from qnn.simulator.memory import require_memory
from qnn.simulator.tapes.gates import (
    MOST_LEVELS,
    NEGLIGIBLE,
    Action,
    PairRotation,
    SparseState,
    Unfit,
    mask,
)

# A gate's action, the places of its wires in a basis state, and its angle.
FixedGate = tuple[Action, tuple[int, ...], float]
# The slack is for single precision, and for amplitudes typed as decimals.
_NORM_TOLERANCE = 1e-6
# A state that has over half of its amplitudes, and more than this many, is a general one.
_ALWAYS_FOLLOWED = 2**10
# What following a gate takes for each amplitude, at its peak.
_WORKING_BYTES = 120
# How many large states are known again.
MOST_RECENT = 8
_RECENT: deque[SparseState] = deque(maxlen=MOST_RECENT)


def _known(states: np.ndarray, amplitudes: np.ndarray) -> SparseState:
    """The same object for the same state, so that what was worked out from it is found again."""
    if len(states) <= MOST_LEVELS:
        return _small(tuple(states.tolist()), tuple(amplitudes.tolist()))
    for old in tuple(_RECENT):
        if np.array_equal(old.states, states) and np.array_equal(old.amplitudes, amplitudes):
            return old
    _RECENT.append(new := SparseState(states, amplitudes))
    return new


@lru_cache(maxsize=256)
def _small(states: tuple[int, ...], amplitudes: tuple[complex, ...]) -> SparseState:
    return SparseState(np.array(states, dtype=np.uint64), np.array(amplitudes, dtype=complex))


def _norm(amplitudes: np.ndarray) -> float:
    # einsum, since a dot product would wake threads of its own.
    return float(np.einsum("i,i->", amplitudes.conj(), amplitudes).real) ** 0.5


def _check_norm(norm: float) -> None:
    if not abs(norm - 1) < _NORM_TOLERANCE:
        raise Unfit("a prepared state is not normalised")


def from_sparse(vector: Any) -> SparseState:
    """The state in a SciPy sparse row."""
    if vector.shape[0] > 1:
        raise Unfit("a prepared state is broadcast")
    vector = vector.tocsr(copy=True)
    vector.sum_duplicates()
    _check_norm(norm := _norm(vector.data))
    kept = np.abs(vector.data) > NEGLIGIBLE
    return _known(vector.indices[kept].astype(np.uint64), vector.data[kept] / norm)


def factors(vector: np.ndarray) -> Iterator[tuple[int, SparseState]]:
    """A state as a product over runs of neighbouring wires: each run's length and its state."""
    vector = np.ascontiguousarray(vector, complex if np.iscomplexobj(vector) else float)
    pivot, width, whole = _first_large(vector), 1, 1.0
    if pivot < 0:
        _check_norm(0.0)
    while len(vector) > 1:
        matrix = vector.reshape(2**width, -1)
        row, column = divmod(pivot, matrix.shape[1])
        if matrix.shape[1] > 1 and not _has_rank_one(matrix, row, column):
            width += 1
            continue
        states, amplitudes = _support(np.ascontiguousarray(matrix[:, column]), vector[pivot])
        if len(states) > max(MOST_LEVELS, len(matrix) // 2):
            raise Unfit("a prepared state is entangled, and has most of its wires' basis states")
        norm, scale = _norm(amplitudes), 1.0
        whole *= norm
        if matrix.shape[1] == 1:
            # Every factor is 1 at the pivot, so the last takes the pivot's phase.
            _check_norm(whole * abs(vector[pivot]))
            scale = vector[pivot] / abs(vector[pivot])
        yield width, _known(states, amplitudes * (scale / norm))
        vector, pivot, width = matrix[row], column, 1


@compiled
def _first_large(vector: np.ndarray) -> int:
    """The first amplitude of about the mean size or more, which a normalised state must have."""
    least = 0.5 / len(vector)
    for index, amplitude in enumerate(vector):
        if amplitude.real**2 + amplitude.imag**2 > least:
            return index
    return -1


@compiled
def _has_rank_one(matrix: np.ndarray, row: int, column: int) -> bool:
    """Whether every row is a multiple of the pivot's, to rounding."""
    floor = 1 / matrix.size
    for other in range(len(matrix)):
        ratio, misses = matrix[other, column] / matrix[row, column], 0
        for j in range(matrix.shape[1]):
            entry = matrix[other, j]
            error = entry - ratio * matrix[row, j]
            size = entry.real**2 + entry.imag**2 + floor
            misses += not error.real**2 + error.imag**2 <= NEGLIGIBLE**2 * size
        if misses:
            return False
    return True


@compiled
def _support(vector: np.ndarray, pivot: Any) -> tuple[np.ndarray, np.ndarray]:
    """Where a vector is not negligible beside the pivot, and its ratio to the pivot there."""
    least, count = abs(NEGLIGIBLE * pivot) ** 2, 0
    for entry in vector:
        count += not entry.real**2 + entry.imag**2 <= least
    states, amplitudes = np.empty(count + 1, np.uint64), np.empty(count + 1, vector.dtype)
    count = 0
    for index, entry in enumerate(vector):
        # Each is written, and then kept or not, since a branch here could not be predicted.
        states[count], amplitudes[count] = index, entry
        count += not entry.real**2 + entry.imag**2 <= least
    return states[:count], amplitudes[:count] * (1 / pivot)


def _moved(states: np.ndarray, sources: Sequence[int], targets: Sequence[int]) -> np.ndarray:
    """The bits of each state at the places `sources`, moved to the places `targets`."""
    if list(sources) == list(targets):
        return states & mask(sources)
    out = np.zeros_like(states)
    for source, target in zip(sources, targets, strict=True):
        out |= (states >> source & 1) << target
    return out


def _after(
    states: np.ndarray, amplitudes: np.ndarray, gate: FixedGate
) -> tuple[np.ndarray, np.ndarray]:
    action, places, angle = gate
    own = range(len(places))[::-1]
    if isinstance(action, PairRotation):
        raise Unfit(f"a gate on {len(places)} wires is among those that prepare a state")
    if isinstance(action, SparseState):
        require_memory((len(states), len(action.states)), _WORKING_BYTES)
        joint = states[:, None] | _moved(action.states.astype(states.dtype), own, places)
        return joint.ravel(), np.outer(amplitudes, action.amplitudes).ravel()

    matrix, local = action.matrix(angle), _moved(states, places, own).astype(np.intp)
    spread = _moved(np.arange(len(matrix)).astype(states.dtype), own, places)
    others, links = states & ~spread[-1], np.abs(matrix) > NEGLIGIBLE
    # A basis state that the gate takes to one other meets no more, and needs no sorting.
    alone, image = (links.sum(axis=0) == 1)[local], links.argmax(axis=0)
    new_states = [(others | spread[image][local])[alone]]
    new_amplitudes = [(amplitudes * matrix[image, range(len(matrix))][local])[alone]]
    if not alone.all():
        require_memory((len(states),), _WORKING_BYTES)
        rests, rows = np.unique(others[~alone], return_inverse=True)
        mixed = np.zeros((len(rests), len(matrix)), dtype=complex)
        mixed[rows, local[~alone]] = amplitudes[~alone]
        mixed = np.einsum("rb,ab->ra", mixed, matrix)
        rows, columns = (np.abs(mixed) > NEGLIGIBLE).nonzero()
        new_states.append(rests[rows] | spread[columns])
        new_amplitudes.append(mixed[rows, columns])
    return np.concatenate(new_states), np.concatenate(new_amplitudes)


def prepared(width: int, gates: Sequence[FixedGate], largest: int | None = None) -> SparseState:
    """The state that gates make from zeros, followed as a list of its amplitudes.

    With `largest`, only that many amplitudes are kept after each gate, which is a quick preview.
    """
    # Python's own integers hold any number of wires.
    states = np.zeros(1, np.uint64 if width <= paulis.MOST_WIRES else object)
    amplitudes, touched = np.ones(1, complex), set[int]()
    for gate in gates:
        states, amplitudes = _after(states, amplitudes, gate)
        touched.update(gate[1])
        if largest and len(states) > largest:
            kept = np.abs(amplitudes).argpartition(-largest)[-largest:]
            states, amplitudes = states[kept], amplitudes[kept]
            amplitudes /= _norm(amplitudes)
        if len(states) > max(_ALWAYS_FOLLOWED, 2 ** len(touched) // 2):
            raise Unfit("the gates that prepare a state reach most of its basis states")
    order = states.argsort(kind="stable")
    return SparseState(states[order], amplitudes[order])
