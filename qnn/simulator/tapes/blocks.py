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
# The same with its angle in each of the blocks that are solved together.
Turn = tuple[Action, tuple[int, ...], bool, tuple[float, ...]]
# The angles of all its gates, for each of several copies of a block.
Angles = tuple[tuple[float, ...], ...]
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
    turns: tuple[Turn, ...], basis: States, copies: int, inverse: bool
) -> tuple[States, np.ndarray, np.ndarray]:
    """The states reached, and U or U† from `basis` to them. With U†, the generators too.

    The arrays have a first axis for the `copies` of the block.
    """
    columns = np.eye(len(basis), dtype=complex)[None].repeat(copies, axis=0)
    generators = [np.empty((copies, 0, len(basis) ** 2), dtype=complex)]
    for action, wires, wanted, angles in reversed(turns) if inverse else turns:
        basis, parts, rates = _restricted(action, wires, basis, inverse)
        weights = np.exp(np.multiply.outer(angles, (1j if inverse else -1j) * rates))
        before, flat, shape = columns, parts.reshape(len(parts), -1), (copies, *parts.shape[1:])
        columns = (weights @ flat).reshape(shape) @ before
        if wanted and inverse:
            derivative = ((weights * rates) @ flat).reshape(shape) @ before
            generators.append((columns.conj().mT @ derivative).reshape(copies, 1, -1))
        gone = np.abs(columns).max(axis=(0, 2)) < NEGLIGIBLE
        if gone.any():
            basis = tuple(state for state, lost in zip(basis, gone, strict=True) if not lost)
            columns = columns[:, ~gone]
        _check(len(basis), _MOST_BETWEEN_GATES)
    return basis, columns, np.concatenate(generators[::-1], axis=1)


def _embedded(states: States, columns: np.ndarray, basis: States) -> np.ndarray:
    if states == basis:
        return columns
    full = np.zeros((len(columns), len(basis), columns.shape[2]), dtype=complex)
    full[:, [basis.index(state) for state in states]] = columns
    return full


def _from_uniform(states: np.ndarray) -> np.ndarray:
    """For each column vector, a reflection times a phase that takes the uniform state to it."""
    levels = states.shape[1]
    phase = np.exp(1j * np.angle(states.sum(axis=1, keepdims=True)))
    normal = levels**-0.5 + states / phase
    dual = normal.conj().mT
    return phase * (2 * normal * dual / (dual @ normal) - np.eye(levels))


def _x_rotations(matrices: np.ndarray, generators: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """For each copy and layer, whether it turns a bit about X, and so do all its derivatives."""
    if matrices.shape[2] != 4:
        return np.zeros(matrices.shape[:2], dtype=bool)
    rotations = matrices[..., [0, 1, 1, 0]].real * [1, 0, 0, 1]
    rotations = rotations + matrices[..., [0, 1, 1, 0]].imag * [0, 1j, 1j, 0]
    straight = np.abs(matrices - rotations).max(axis=2) < NEGLIGIBLE
    # A multiple of the identity in a generator turns only the global phase.
    copies, angles, _ = np.nonzero(np.abs(generators - generators[..., ::-1]) >= NEGLIGIBLE)
    straight[copies, layers[angles]] = False
    return straight


def _reaches_all(states: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """For each copy, whether its layers lead from its prepared state to every level."""
    reached, links = np.abs(states) >= NEGLIGIBLE, (np.abs(matrices) >= NEGLIGIBLE).any(axis=1)
    while not reached.all() and ((further := reached | links @ reached) != reached).any():
        reached = further
    return reached.all(axis=(1, 2))


def _solve_together(block: BlockGates, angles: Angles) -> list[Solved | None]:
    """Copies of a block, over the states that any of them reaches. None if one needs fewer."""
    each, copies = zip(*angles, strict=True), len(angles)
    layers = [tuple([(*gate, next(each)) for gate in gates]) for gates in block.layers]
    start, states, _ = _apply(layers[0], (0,), copies, False)
    basis: States = ()
    reached = set(range(2**block.width) if block.full else start)
    while len(reached) > len(basis):
        _check(len(reached), MOST_LEVELS)
        basis = tuple(sorted(reached))
        for turns in layers[1:]:
            reached.update(_apply(turns, basis, copies, True)[0])
            if len(reached) > len(basis):
                break

    states = _embedded(start, states, basis)
    # Only the gates from the first wanted one onward need undoing.
    first = next((i for i, turn in enumerate(layers[0]) if turn[2]), len(layers[0]))
    unitaries = [_from_uniform(states)]
    by_layer = [_apply(layers[0][first:], basis, copies, True)[2]]
    for turns in layers[1:]:
        ends, inverse, wanted = _apply(turns, basis, copies, True)
        unitaries.append(_embedded(ends, inverse, basis).conj().mT)
        by_layer.append(wanted)
    squares, generators = np.stack(unitaries, axis=1), np.concatenate(by_layer, axis=1)
    matrices = squares.reshape(copies, len(layers), -1)
    owners = np.repeat(np.arange(len(layers)), [wanted.shape[1] for wanted in by_layer])
    uniform = np.abs(states - len(basis) ** -0.5).max(axis=(1, 2)) < NEGLIGIBLE
    uniform &= first == len(layers[0])
    x_only, listed = (
        _x_rotations(matrices, generators, owners).tolist(),
        _listed(block.width, basis),
    )
    fits = [True] * copies if copies == 1 or block.full else _reaches_all(states, squares[:, 1:])
    return [
        Solved(basis, listed, bool(uniform[c]), matrices[c], x_only[c], generators[c], owners)
        if fits[c]
        else None
        for c in range(copies)
    ]


@lru_cache(maxsize=128)
def solve(block: BlockGates, angles: Angles) -> list[Solved]:
    """A block whose first layer prepares its state from zeros, at each of these lists of angles.

    Most of the time goes on calling NumPy, so copies that reach the same states share the calls.
    """
    try:
        together = _solve_together(block, angles)
    except Unfit:
        if len(angles) == 1:
            raise
        together = [None] * len(angles)
    return [solved or solve(block, (own,))[0] for solved, own in zip(together, angles, strict=True)]
