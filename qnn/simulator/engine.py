"""QAOA on a tensor with one axis for each variable. Nothing here knows of PennyLane.

Each entry of `sizes` is a variable: a number of levels, or a `FixedWeight(wires, weight)`, whose
levels are the ways to choose exactly `weight` of its wires. An assignment is written as a row z of
zeros and ones, with a column for each level of the first kind and for each wire of the second. So
a size k means the same as `FixedWeight(k, 1)`, and a bit is the second column of a size 2.

A table is a flat array with one entry for each assignment, in C order: variable 0 changes slowest.
"""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate, combinations
from typing import Any, NamedTuple

import numpy as np

from qnn import _checks
from qnn.simulator import memory
from qnn.simulator.kernels import quadratic
from qnn.simulator.kernels.bases import FixedWeight, joint_bits
from qnn.simulator.kernels.buffers import aligned, frozen
from qnn.simulator.kernels.layout import Layout, is_palindrome, layout_of, may_mirror
from qnn.simulator.kernels.matrices import fill_mixers
from qnn.simulator.kernels.sparse import FixedWeightMixer, fixed_weight_bytes, hops
from qnn.simulator.kernels.state import Amplitudes, SparseVariable
from qnn.simulator.kernels.words import Placed, Words
from qnn.simulator.memory import ENERGY_BYTES, GRADIENT_BYTES

__all__ = [
    "ENERGY_BYTES",
    "GRADIENT_BYTES",
    "Ansatz",
    "FixedWeight",
    "State",
    "cost_table",
    "count_states",
    "fits",
    "memory_needed",
    "require_memory",
    "term_table",
    "to_bits",
    "to_indices",
]
Sizes = Sequence[int | FixedWeight]
Pairs = Sequence[tuple[int, int]]
# With more levels than these, a variable's gates are quicker one by one than as a matrix.
_MOST_DENSE_ONE_HOT, _MOST_DENSE_SUBSETS = 64, 20
_REMEDY = "Use fewer variables or fewer levels, or split the problem."


class _Space(NamedTuple):
    bases: tuple[FixedWeight, ...]
    levels: tuple[int, ...]
    # Where each variable's columns start in z, and then the number of columns.
    starts: tuple[int, ...]
    states: int
    sparse: tuple[int, ...]


@lru_cache(maxsize=256)
def _space(sizes: tuple[int | FixedWeight, ...]) -> _Space:
    bases = tuple(
        size
        if isinstance(size, FixedWeight)
        else FixedWeight(_checks.integer("Each of sizes", size), 1)
        for size in sizes
    )
    levels = tuple(basis.count for basis in bases)
    starts = (0, *accumulate(basis.wires for basis in bases))
    most = [_MOST_DENSE_ONE_HOT if basis.weight == 1 else _MOST_DENSE_SUBSETS for basis in bases]
    sparse = tuple(v for v, count in enumerate(levels) if count > most[v])
    return _Space(bases, levels, starts, math.prod(levels), sparse)


def _floats(name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    values = np.ascontiguousarray(values, dtype=np.float64)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}; got {values.shape}.")
    return values


def count_states(sizes: Sizes) -> int:
    """The number of assignments, which is the length of a table."""
    return _space(tuple(sizes)).states


def memory_needed(
    sizes: Sizes, bytes_each: int = GRADIENT_BYTES, pairs: Sequence[Pairs] | None = None
) -> int:
    """The bytes that a run takes: `bytes_each` for each assignment, and the mixers' own.

    Nothing is listed, so any size may be asked about. `pairs` is as for `Ansatz`.
    """
    space = _space(tuple(sizes))
    total = bytes_each * space.states
    for variable in space.sparse:
        basis = space.bases[variable]
        gates = math.comb(basis.wires, 2) if pairs is None else len(pairs[variable])
        total += fixed_weight_bytes(basis, gates)
    return total


def fits(
    sizes: Sizes, bytes_each: int = GRADIENT_BYTES, pairs: Sequence[Pairs] | None = None
) -> bool:
    """Whether `memory_needed` is free."""
    return memory.is_free(memory_needed(sizes, bytes_each, pairs))


def require_memory(
    sizes: Sizes,
    bytes_each: int = GRADIENT_BYTES,
    remedy: str = _REMEDY,
    pairs: Sequence[Pairs] | None = None,
) -> None:
    """Raise `TooLargeError`, with the size needed, unless the run `fits`."""
    if not memory.is_free(needed := memory_needed(sizes, bytes_each, pairs)):
        work = f"Simulating {Decimal(count_states(sizes)):.3g} amplitudes"
        memory.require_bytes(needed, work, remedy)


def to_bits(sizes: Sizes, indices: Any) -> np.ndarray:
    """The rows z of assignments that are given by their places in a table.

    Example:
        >>> to_bits((2, FixedWeight(3, 2)), [0, 5])
        array([[1, 0, 1, 1, 0],
               [0, 1, 0, 1, 1]], dtype=int8)
    """
    space, indices = _space(tuple(sizes)), np.asarray(indices, dtype=np.int64)
    if indices.size and not 0 <= indices.min() <= int(indices.max()) < space.states:
        raise ValueError(f"indices must be from 0 to {space.states - 1}.")
    return joint_bits(space.bases, indices.ravel()).reshape(*indices.shape, space.starts[-1])


def to_indices(sizes: Sizes, z: Any) -> np.ndarray:
    """The inverse of `to_bits`."""
    space, z = _space(tuple(sizes)), np.asarray(z) != 0
    if z.shape[-1:] != space.starts[-1:]:
        raise ValueError(f"z must have {space.starts[-1]} columns; got the shape {z.shape}.")
    indices = np.zeros(math.prod(z.shape[:-1]), dtype=np.int64)
    for basis, start in zip(space.bases, space.starts, strict=False):
        own = z[..., start : start + basis.wires].reshape(-1, basis.wires)
        if np.any(own.sum(axis=1) != basis.weight):
            raise ValueError(
                f"z must have {basis.weight} of {basis.wires} ones from column {start}."
            )
        indices = indices * basis.count + basis.levels(own)
    return indices.reshape(z.shape[:-1])


def _new_table(space: _Space) -> np.ndarray:
    memory.require_memory((space.states,), ENERGY_BYTES, _REMEDY)
    return aligned(space.states)


def cost_table(
    sizes: Sizes, linear: np.ndarray, pairwise: np.ndarray, constant: float = 0.0
) -> np.ndarray:
    """The cost c + linear·z + z·pairwise·z of every assignment.

    Args:
        sizes: The variables. They give z its K columns.
        linear: Shape (K,).
        pairwise: Shape (K, K), triangular, symmetric or neither.
        constant: c.

    Raises:
        TooLargeError: If the table and a state would not fit in the free memory.

    Example:
        >>> cost_table((2, 3), np.array([0, 10, 0, 1, 2]), np.zeros((5, 5)))
        array([ 0.,  1.,  2., 10., 11., 12.])
    """
    space = _space(tuple(sizes))
    columns = space.starts[-1]
    linear = frozen(_floats("linear", linear, (columns,)))
    pairwise = frozen(_floats("pairwise", pairwise, (columns, columns)))
    table = _new_table(space)
    if all(basis.weight == 1 for basis in space.bases):
        levels = np.array(space.levels, dtype=np.int64)
        quadratic.fill_one_hot(table, levels, linear, pairwise, float(constant))
    else:
        picks = [
            (start, start + basis.wires - later)
            for basis, start in zip(space.bases, space.starts, strict=False)
            for later in reversed(range(basis.weight))
        ]
        places = np.array(picks, dtype=np.int64).reshape(-1, 2)
        quadratic.fill_fixed_weight(table, places, linear, pairwise, float(constant))
    return table


def term_table(
    sizes: Sizes, terms: Mapping[tuple[int, ...], float], spin: bool = False
) -> np.ndarray:
    """The cost of every assignment, as a sum of terms of any degree.

    Args:
        sizes: The variables.
        terms: The weight of each product of columns of z. The empty product is the constant.
        spin: Whether the factors are 1 − 2z, and not z.

    Raises:
        TooLargeError: If the table and a state would not fit in the free memory.

    Example:
        >>> term_table([FixedWeight(4, 3)], {(0, 1, 2): 5.0, (3,): 1.0})
        array([5., 1., 1., 1.])
    """
    space, words = _space(tuple(sizes)), []
    for term in terms:
        if not all(0 <= column < space.starts[-1] for column in term):
            raise ValueError(f"terms must be of columns below {space.starts[-1]}; got {term}.")
        # The square of a spin is 1, and that of a bit is the bit.
        words.append(sum(1 << int(c) for c in set(term) if not spin or term.count(c) % 2))
    table = _new_table(space)
    variables = [
        Placed(basis, tuple(range(start, start + basis.wires)))
        for basis, start in zip(space.bases, space.starts, strict=False)
    ]
    Words(words, variables, bool(spin)).fill(table, np.array(list(terms.values()), dtype=float))
    return table


class Ansatz:
    """Layers of exp(−iγ·table) and a mixer, from the uniform state: |+⟩, W or Dicke states.

    The mixer takes pairs of a variable's columns in order, and turns each by exp(−iβ(XX + YY)/2),
    which moves a one between them. That is one Trotter step of the XY mixer over those edges (Wang,
    Rubin, Dominy and Rieffel, arXiv 1904.09314). On a bit it is exp(−iβX).

    The mixers' structure is worked out once, so keep an ansatz that will run again.

    Args:
        sizes: The variables.
        pairs: For each variable, its pairs of levels, or for a `FixedWeight` its pairs of wires.
            The default is all pairs in sorted order.

    Example:
        >>> table = np.array([0.0, 1.0, 1.0, 0.0])
        >>> state = Ansatz((2, 2)).run(table, np.array([[np.pi / 2, -np.pi / 8]]))
        >>> round(state.expectation(table), 12)
        0.0
    """

    def __init__(self, sizes: Sizes, pairs: Sequence[Pairs] | None = None) -> None:
        space = _space(tuple(sizes))
        self.sizes, self.count = space.levels, space.states
        if pairs is not None and len(pairs) != len(self.sizes):
            raise ValueError(f"pairs must hold {len(self.sizes)} lists; got {len(pairs)}.")
        if space.sparse:
            require_memory(sizes, ENERGY_BYTES, pairs=pairs)
        turns: list[tuple[int, int, int]] = []
        # Each sparse variable's mixer, and its number of gates.
        self._sparse: dict[int, tuple[FixedWeightMixer, int]] = {}
        for variable, basis in enumerate(space.bases):
            every = list(combinations(range(basis.wires), 2)) if pairs is None else pairs[variable]
            for a, b in every:
                if a == b or not (0 <= a < basis.wires and 0 <= b < basis.wires):
                    raise ValueError(
                        f"pairs[{variable}] must join two different levels or wires below "
                        f"{basis.wires}; got {(a, b)}."
                    )
            edges = [(int(min(pair)), int(max(pair))) for pair in every]
            if variable in space.sparse:
                gates = [(a, b, False) for a, b in edges]
                mixer = FixedWeightMixer(basis, gates, self.count // basis.count)
                self._sparse[variable] = mixer, len(gates)
            elif basis.weight == 1:
                turns += [(variable, a, b) for a, b in edges]
            elif basis.count > 1:
                every_pair = combinations(range(basis.wires), 2)
                lists = dict(zip(every_pair, hops(basis.wires, basis.weight), strict=True))
                turns += [(variable, a, b) for edge in edges for a, b in lists[edge]]
        self._turns = np.array(turns, dtype=np.int64).reshape(-1, 3)
        self._may_mirror = may_mirror(self.sizes)

    def run(self, table: np.ndarray, angles: np.ndarray) -> State:
        """The state after a layer for each row (γ, β) of `angles`."""
        table = _floats("table", table, (self.count,))
        angles = _floats("angles", np.array(angles), (len(angles), 2))
        mirrored = self._may_mirror and is_palindrome(frozen(table))
        sparse = [
            SparseVariable(variable, [(mixer, row) for row in angles[:, 1:].repeat(gates, axis=1)])
            for variable, (mixer, gates) in self._sparse.items()
        ]
        # With no variables there is one assignment, as with one variable of one level.
        layout = layout_of(self.sizes or (1,), mirrored, tuple(self._sparse))
        return State(layout, self._turns, sparse, table, angles)


class State:
    """What `Ansatz.run` made. An observable is a table, and need not be the phases' own."""

    def __init__(
        self,
        layout: Layout,
        turns: np.ndarray,
        sparse: Sequence[SparseVariable],
        table: np.ndarray,
        angles: np.ndarray,
    ) -> None:
        self._layout, self._turns, self._angles = layout, turns, angles
        self._table, self._stored = table, table[: layout.stored]
        matrices = self._mixers(False)
        x_only = np.empty((len(angles), len(layout.sizes)), dtype=bool)
        x_only[:] = layout.bits
        self._state = Amplitudes(
            layout, self._stored, angles[:, 0].copy(), matrices, x_only, sparse
        )

    def _mixers(self, generators: bool) -> np.ndarray:
        out = np.zeros((len(self._angles), self._layout.offsets[-1]), dtype=complex)
        fill_mixers(out, self._layout.variables, self._turns, self._angles, generators)
        return out

    def _folded(self, observable: np.ndarray) -> np.ndarray:
        if observable is self._table:
            return self._stored
        observable = _floats("observable", observable, self._table.shape)
        if not self._layout.mirrored:
            return observable
        folded = observable[: len(self._stored)] + observable[::-1][: len(self._stored)]
        folded /= 2
        return folded

    def probabilities(self) -> np.ndarray:
        """The table of |ψ|²."""
        return self._state.probabilities()

    def expectation(self, observable: np.ndarray) -> float:
        """⟨ψ|observable|ψ⟩."""
        return self._state.expectation(self._folded(observable))

    def sample(self, shots: int, rng: np.random.Generator) -> np.ndarray:
        """Flat indices of independent draws, which `to_bits` turns into assignments."""
        return self._state.sample(shots, rng)

    def gradient(self, observable: np.ndarray) -> np.ndarray:
        """d⟨observable⟩/d(γ, β), of shape (depth, 2). It uses up the state, so take it last.

        The method is the adjoint one (Jones and Gacon, arXiv 2009.02823).
        """
        overlaps = self._state.overlaps(self._folded(observable))
        gradient = np.empty(self._angles.shape)
        gradient[:, 0] = overlaps.phases
        gradient[:, 1] = (overlaps.duals * self._mixers(True)).real.sum(axis=1)
        for layers in overlaps.gates:
            gradient[:, 1] += [gates.sum() for gates in layers]
        return 2 * gradient
