"""The few basis states that a block of wires can reach, and its layers as matrices over them.

A basis state is a mask of the block's own wires. A layer need only keep the basis as a whole: XX
leaves the one-hot states and YY returns. First derivatives need no more than that, since both the
state and its adjoint stay inside the basis.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qnn.simulator.tapes.gates import MOST_LEVELS, NEGLIGIBLE, Kind, Unfit, gathered, mask

Basis = tuple[int, ...]
# A gate's kind, its wires within the block, its angle, and whether its derivative is wanted.
Turn = tuple[Kind, tuple[int, ...], float, bool]


class Block(NamedTuple):
    """One variable of the engine.

    Attributes:
        basis: The basis state of each level.
        uniform: Whether the prepared state is the uniform one, with no derivative wanted.
        matrices: Shape (layers, k²). The first turns the uniform state into the prepared one.
        x_only: Which layers are rotations of a bit about X, derivatives included.
        generators: For each layer, i·(dU/dθ)·U† for each wanted angle θ, of shape (angles, k²).
    """

    basis: Basis
    uniform: bool
    matrices: np.ndarray
    x_only: list[bool]
    generators: list[np.ndarray]


def _check(states: int, most: int) -> None:
    if states > most:
        raise Unfit(f"gates that are not diagonal join wires with over {MOST_LEVELS} basis states")


@lru_cache(maxsize=512)
def _restricted(
    kind: Kind, wires: tuple[int, ...], basis: Basis, inverse: bool
) -> tuple[Basis, np.ndarray]:
    """The states that a gate may reach from `basis`, and its parts from these to those."""
    parts = kind.parts.conj().transpose(0, 2, 1) if inverse else kind.parts
    others, links = ~mask(wires), []
    for column, state in enumerate(basis):
        local = gathered(state, wires)
        rows = np.flatnonzero((np.abs(parts[:, :, local]) > NEGLIGIBLE).any(axis=0))
        _check(len(rows), 4 * MOST_LEVELS)
        links += [(state & others | mask(wires, row), column, row, local) for row in rows.tolist()]
    reached = {state: row for row, state in enumerate(sorted({link[0] for link in links}))}
    _check(len(reached), 16 * MOST_LEVELS)
    restricted = np.zeros((len(parts), len(reached), len(basis)), dtype=complex)
    for state, column, row, local in links:
        restricted[:, reached[state], column] = parts[:, row, local]
    return tuple(reached), restricted


@lru_cache(maxsize=512)
def _apply(
    turns: tuple[Turn, ...], basis: Basis, inverse: bool
) -> tuple[Basis, np.ndarray, np.ndarray]:
    """The states reached, and U or U† from `basis` to them. With U†, the generators too."""
    columns, generators = np.eye(len(basis), dtype=complex), []
    for kind, wires, angle, wanted in reversed(turns) if inverse else turns:
        basis, parts = _restricted(kind, wires, basis, inverse)
        weights = np.exp((1j if inverse else -1j) * angle * kind.rates)
        pieces = (parts @ columns).transpose(1, 2, 0)
        columns = pieces @ weights
        if wanted and inverse:
            generators.append(columns.conj().T @ (pieces @ (weights * kind.rates)))
        gone = np.abs(columns).max(axis=1) < NEGLIGIBLE
        if gone.any():
            basis = tuple(state for state, lost in zip(basis, gone, strict=True) if not lost)
            columns = columns[~gone]
        _check(len(basis), 2 * MOST_LEVELS)
    return basis, columns, np.array(generators[::-1], complex).reshape(-1, columns.shape[1] ** 2)


def _embedded(states: Basis, columns: np.ndarray, basis: Basis) -> np.ndarray:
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
def solve(layers: tuple[tuple[Turn, ...], ...]) -> Block:
    """The block whose first layer prepares its state from zeros, and whose others mix it."""
    start, state, _ = _apply(layers[0], (0,), False)
    basis: Basis = ()
    reached = set(start)
    while len(reached) > len(basis):
        _check(len(reached), MOST_LEVELS)
        basis = tuple(sorted(reached))
        for turns in layers[1:]:
            reached.update(_apply(turns, basis, True)[0])
            if len(reached) > len(basis):
                break

    state = _embedded(start, state, basis)[:, 0]
    # Only the gates from the first wanted one onward need undoing.
    first = next((i for i, turn in enumerate(layers[0]) if turn[3]), len(layers[0]))
    matrices = [_from_uniform(state).ravel()]
    generators = [_apply(layers[0][first:], basis, True)[2]]
    for turns in layers[1:]:
        states, inverse, wanted = _apply(turns, basis, True)
        matrices.append(_embedded(states, inverse, basis).conj().T.ravel())
        generators.append(wanted)
    uniform = first == len(layers[0]) and np.abs(state - len(state) ** -0.5).max() < NEGLIGIBLE
    x_only = [_is_x_rotation(*layer) for layer in zip(matrices, generators, strict=True)]
    return Block(basis, bool(uniform), np.array(matrices), x_only, generators)
