"""The few basis states that a block of wires can reach, and its layers as matrices over them.

A basis state is a mask of the block's own wires. A layer need only keep the basis as a whole: XX
leaves the one-hot states and YY returns. First derivatives need no more than that, since both the
state and its adjoint stay inside the basis.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qnn.simulator.kernels.bases import Listed
from qnn.simulator.tapes.gates import (
    MOST_LEVELS,
    MOST_WIRES,
    NEGLIGIBLE,
    Action,
    Gate,
    PairRotation,
    SparseState,
    Unfit,
    gathered,
    mask,
)

States = tuple[int, ...]
# A gate's action, its wires within the block, and whether its derivative is wanted.
PlacedGate = tuple[Action, tuple[int, ...], bool]
# The same with its angle.
Turn = tuple[Action, tuple[int, ...], bool, float]
# Inside a layer the state may spread for a while: within one gate, and from one gate to the next.
_MOST_WITHIN_GATE, _MOST_BETWEEN_GATES = 16 * MOST_LEVELS, 2 * MOST_LEVELS
_listed = lru_cache(maxsize=256)(Listed)


@dataclass(frozen=True, eq=False)
class BlockGates:
    """A block's gates in each layer, without their angles. If `full`, it keeps all its states."""

    width: int
    layers: tuple[tuple[PlacedGate, ...], ...]
    full: bool


_block_gates = lru_cache(maxsize=256)(BlockGates)


def block_gates(
    layers: Sequence[Sequence[Gate]], wires: tuple[int, ...], wanted: Collection[int], full: bool
) -> BlockGates:
    """Blocks with the same gates get the same object, and so are solved once."""
    for gate in layers[0]:
        if isinstance(gate.action, SparseState):
            _check(len(gate.action.states), MOST_LEVELS)
    # The first wire is the highest bit, so that levels sort as PennyLane's outcomes do.
    place = {wire: position for position, wire in enumerate(reversed(wires))}
    placed = tuple(
        tuple((g.action, tuple(place[wire] for wire in g.wires), g.slot in wanted) for g in gates)
        for gates in layers
    )
    return _block_gates(len(wires), placed, full)


class Solved(NamedTuple):
    """A block at some angles, as one variable of the engine.

    Attributes:
        states: The basis state of each level.
        basis: The same, for the engine.
        uniform: Whether the prepared state is the uniform one, with no derivative wanted.
        matrices: Shape (layers, k²). The first turns the uniform state into the prepared one.
        x_only: Which layers are rotations of a bit about X, derivatives included.
        generators: i·(dU/dθ)·U† for each wanted angle θ and its layer's U, of shape (angles, k²).
        layers: The layer of each of those angles.
    """

    states: States
    basis: Listed
    uniform: bool
    matrices: np.ndarray
    x_only: list[bool]
    generators: np.ndarray
    layers: np.ndarray


def _check(states: int, most: int) -> None:
    if states > most:
        raise Unfit(f"gates that are not diagonal join wires with over {MOST_LEVELS} basis states")


@lru_cache(maxsize=512)
def _restricted(
    action: Action, wires: tuple[int, ...], basis: States, inverse: bool
) -> tuple[States, np.ndarray, np.ndarray]:
    """The states that a gate may reach from `basis`, its parts from these to those, and rates."""
    if isinstance(action, PairRotation):
        raise Unfit(f"a rotation on over {MOST_WIRES} wires is not part of a constrained mixer")
    if isinstance(action, SparseState):
        parts, rates, images = action.amplitudes[None, :, None], np.zeros(1), action.states.tolist()
    else:
        parts = action.parts.conj().transpose(0, 2, 1) if inverse else action.parts
        rates, images = action.rates, range(parts.shape[1])
    others, links = ~mask(wires), []
    for column, state in enumerate(basis):
        local = gathered(state, wires)
        rows = np.flatnonzero((np.abs(parts[:, :, local]) > NEGLIGIBLE).any(axis=0)).tolist()
        links += [(state & others | mask(wires, images[row]), column, row, local) for row in rows]
    reached = {state: row for row, state in enumerate(sorted({link[0] for link in links}))}
    _check(len(reached), _MOST_WITHIN_GATE)
    restricted = np.zeros((len(parts), len(reached), len(basis)), dtype=complex)
    for state, column, row, local in links:
        restricted[:, reached[state], column] = parts[:, row, local]
    return tuple(reached), restricted, rates


@lru_cache(maxsize=512)
def _apply(
    turns: tuple[Turn, ...], basis: States, inverse: bool
) -> tuple[States, np.ndarray, np.ndarray]:
    """The states reached, and U or U† from `basis` to them. With U†, the generators too."""
    columns, generators = np.eye(len(basis), dtype=complex), []
    for action, wires, wanted, angle in reversed(turns) if inverse else turns:
        basis, parts, rates = _restricted(action, wires, basis, inverse)
        weights = np.exp((1j if inverse else -1j) * angle * rates)
        pieces = (parts @ columns).transpose(1, 2, 0)
        columns = pieces @ weights
        if wanted and inverse:
            generators.append(columns.conj().T @ (pieces @ (weights * rates)))
        gone = np.abs(columns).max(axis=1) < NEGLIGIBLE
        if gone.any():
            basis = tuple(state for state, lost in zip(basis, gone, strict=True) if not lost)
            columns = columns[~gone]
        _check(len(basis), _MOST_BETWEEN_GATES)
    return basis, columns, np.array(generators[::-1], complex).reshape(-1, columns.shape[1] ** 2)


def _embedded(states: States, columns: np.ndarray, basis: States) -> np.ndarray:
    if states == basis:
        return columns
    full = np.zeros((len(basis), columns.shape[1]), dtype=complex)
    full[[basis.index(state) for state in states]] = columns
    return full


def _from_uniform(state: np.ndarray) -> np.ndarray:
    """A reflection, times a phase, that takes the uniform state to this one."""
    phase = np.exp(1j * np.angle(state.sum()))
    normal = len(state) ** -0.5 + state / phase
    mirror = 2 * np.outer(normal, normal.conj()) / np.vdot(normal, normal)
    return phase * (mirror - np.eye(len(state)))


def _is_x_rotation(matrix: np.ndarray, generators: np.ndarray) -> bool:
    if len(matrix) != 4:
        return False
    cos, sin = matrix[0].real, matrix[1].imag * 1j
    straight = np.abs(matrix - [cos, sin, sin, cos]).max() < NEGLIGIBLE
    # A multiple of the identity in a generator turns only the global phase.
    return bool(straight and np.all(np.abs(generators - generators[:, ::-1]) < NEGLIGIBLE))


@lru_cache(maxsize=128)
def solve(block: BlockGates, angles: tuple[float, ...]) -> Solved:
    """The block whose first layer prepares its state from zeros, and whose others mix it."""
    each = iter(angles)
    layers = [tuple([(*gate, next(each)) for gate in gates]) for gates in block.layers]
    start, state, _ = _apply(layers[0], (0,), False)
    basis: States = ()
    reached = set(range(2**block.width) if block.full else start)
    while len(reached) > len(basis):
        _check(len(reached), MOST_LEVELS)
        basis = tuple(sorted(reached))
        for turns in layers[1:]:
            reached.update(_apply(turns, basis, True)[0])
            if len(reached) > len(basis):
                break

    state = _embedded(start, state, basis)[:, 0]
    # Only the gates from the first wanted one onward need undoing.
    first = next((i for i, turn in enumerate(layers[0]) if turn[2]), len(layers[0]))
    matrices = [_from_uniform(state).ravel()]
    generators = [_apply(layers[0][first:], basis, True)[2]]
    for turns in layers[1:]:
        states, inverse, wanted = _apply(turns, basis, True)
        matrices.append(_embedded(states, inverse, basis).conj().T.ravel())
        generators.append(wanted)
    uniform = first == len(layers[0]) and np.abs(state - len(state) ** -0.5).max() < NEGLIGIBLE
    x_only = [_is_x_rotation(*layer) for layer in zip(matrices, generators, strict=True)]
    owners = np.repeat(np.arange(len(layers)), [len(wanted) for wanted in generators])
    listed, stacked = _listed(block.width, basis), np.concatenate(generators)
    return Solved(basis, listed, bool(uniform), np.array(matrices), x_only, stacked, owners)
