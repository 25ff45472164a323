"""The exact mean of a quadratic cost at depth 1, on any number of bits and one-hot variables.

After the cost layer, the joint state of two variables is a product over their other neighbours.
The mixer acts on each variable alone, so that state gives the mean of the term that joins them.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from qnn._compiled import compiled
from qnn.qaoa.circuit import mixer_pairs
from qnn.qaoa.problem import Problem

# The most entries of density matrices that are held at once, and their bytes with temporaries.
_CHUNK, _BYTES_AN_ENTRY = 2**18, 128
# The bytes for each entry of the tables of couplings, with their indices and phases.
_BYTES_A_COUPLING = 64
# This many steps of the product over neighbours take as long as one amplitude of a simulation.
_STEPS_AN_AMPLITUDE = 4


def applies(problem: Problem, depth: int) -> bool:
    one_hot = all(weight == 1 for _, weight in problem.encoding.constraints)
    return depth == 1 and one_hot and not problem.polynomial.higher


class ClosedForm:
    """The mean as a `Loss`. A variable's field counts as its term with a one-level partner."""

    name = "closed form"

    def __init__(self, problem: Problem, mixer: str) -> None:
        self._problem, self._mixer = problem, mixer
        encoding = problem.encoding
        self._sizes = np.array([*encoding.sizes, 1])
        self._partner = len(encoding.sizes)
        neighbours = problem.neighbours
        self._pointers = np.append(neighbours.indptr, neighbours.nnz).astype(np.int64)
        self._neighbours = neighbours.indices.astype(np.int64)
        self._firsts = np.repeat(np.arange(len(self._sizes)), np.diff(self._pointers))
        # Each ordered pair of neighbours has a table of couplings, after one of zeros for the rest.
        areas = self._sizes[self._firsts] * self._sizes[self._neighbours]
        self._starts = np.cumsum([self._sizes.max() ** 2, *areas])
        levels_around = np.bincount(self._firsts, self._sizes[self._neighbours], len(self._sizes))
        self._levels_around = levels_around.astype(np.int64)
        self.work = int(areas**2.0 @ levels_around[self._firsts] / 2 / _STEPS_AN_AMPLITUDE)
        self._largest = int(areas.max(initial=self._sizes.max())) ** 2

    def n_bytes(self, gradient: bool) -> int:
        held = max(_CHUNK, self._largest)
        return _BYTES_AN_ENTRY * held + _BYTES_A_COUPLING * int(self._starts[-1])

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The scaled fields, of shape (variables + 1, most levels), and the flat couplings."""
        problem, encoding = self._problem, self._problem.encoding
        owners, n_blocks = encoding.owners, len(self._sizes)
        levels = np.empty(problem.n_qubits, dtype=np.int64)
        levels[encoding.members] = np.arange(problem.n_qubits)
        levels -= encoding.bounds[owners]
        levels[encoding.free] = 1
        fields = np.zeros((n_blocks, self._sizes.max()))
        fields[owners, levels] = problem.polynomial.matrix.diagonal() / problem.scale
        entries = sparse.coo_array(problem.polynomial.matrix)
        between = (owners[entries.row] != owners[entries.col]) & (entries.data != 0)
        i, j = entries.row[between], entries.col[between]
        keys = self._firsts * n_blocks + self._neighbours
        starts = self._starts[np.searchsorted(keys, owners[i] * n_blocks + owners[j])]
        couplings = np.zeros(self._starts[-1])
        places = starts + levels[i] * self._sizes[owners[j]] + levels[j]
        couplings[places] = 2 * entries.data[between] / problem.scale
        return fields, couplings

    def _terms(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Batches of pairs of one shape: their two variables, and where their couplings start."""
        upper, alone = self._firsts < self._neighbours, np.arange(self._partner)
        us = np.concatenate([self._firsts[upper], alone])
        vs = np.concatenate([self._neighbours[upper], np.full_like(alone, self._partner)])
        starts = np.concatenate([self._starts[:-1][upper], np.zeros_like(alone)])
        shapes = self._sizes[us] * (self._sizes.max() + 1) + self._sizes[vs]
        for shape in np.unique(shapes):
            (pairs,) = np.nonzero(shapes == shape)
            entries = int(self._sizes[us[pairs[0]]] * self._sizes[vs[pairs[0]]]) ** 2
            step = max(1, _CHUNK // entries)
            for batch in np.split(pairs, range(step, len(pairs), step)):
                yield us[batch], vs[batch], starts[batch]

    def _traced_neighbours(
        self, us: np.ndarray, vs: np.ndarray, phases: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """What tracing out its neighbours multiplies each pair's density matrix by; and that by γ.

        Entry (s, t) is the product over neighbours of the mean, over a neighbour's levels, of
        exp(−iγ·(its coupling to the pair's joint level s − its coupling to t)).
        """
        joint_levels = self._sizes[us[0]] * self._sizes[vs[0]]
        shape = (len(us), joint_levels, joint_levels)
        factors, derivatives = np.ones(shape, complex), np.zeros(shape, complex)
        # Scratch space comes from here, since allocating in the kernel doubles its compile time.
        most = (self._levels_around[us] + self._levels_around[vs]).max()
        rows = (joint_levels, most)
        scratch = np.empty((most, 3), np.int64), np.empty(rows), np.empty(rows, complex)
        graph = (self._sizes, self._pointers, self._neighbours, self._starts)
        _multiply_out(factors, derivatives, us, vs, *graph, self._tables[1], phases, *scratch)
        return factors, derivatives

    def value(self, angles: np.ndarray) -> float:
        return self.value_and_grad(angles)[0]

    def value_and_grad(self, angles: np.ndarray) -> tuple[float, np.ndarray]:
        ((gamma, beta),) = angles
        fields, couplings = self._tables
        phases = np.exp(-1j * gamma * couplings)
        mixers = {size: _mixer(size, self._mixer, beta) for size in set(self._sizes.tolist())}
        total = np.zeros(3)
        for us, vs, starts in self._terms():
            m, n = self._sizes[us[0]], self._sizes[vs[0]]
            joint = couplings[starts[:, None] + np.arange(m * n)]
            own = joint + (fields[us, :m, None] + fields[vs, None, :n]).reshape(len(us), -1)
            term = np.where((vs == self._partner)[:, None], own, joint)
            density, by_gamma = self._traced_neighbours(us, vs, phases)
            by_gamma -= 1j * (own[:, :, None] - own[:, None]) * density
            amplitudes = np.exp(-1j * gamma * own) / np.sqrt(m * n)
            pure = amplitudes[:, :, None] * amplitudes[:, None].conj()
            (U, dU), (V, dV) = mixers[m], mixers[n]
            mixer, mixer_by_beta = np.kron(U, V), np.kron(dU, V) + np.kron(U, dV)
            mixed, mixed_by_gamma = mixer @ (pure * density), mixer @ (pure * by_gamma)
            sides = (mixed, mixer), (mixed_by_gamma, mixer), (mixed, 2 * mixer_by_beta)
            total += [(term * np.vecdot(right, left).real).sum() for left, right in sides]
        mean = self._problem.moments_less_offset[0] / self._problem.scale
        return float(total[0] - mean), total[None, 1:]


def _mixer(size: int, mixer: str, beta: float) -> tuple[np.ndarray, np.ndarray]:
    """One variable's mixer layer as a matrix over its levels, and its derivative by β."""
    flip = np.array([[0, -1j], [-1j, 0]])
    turn = np.cos(beta) * np.eye(2) + np.sin(beta) * flip
    matrix, derivative = np.eye(size, dtype=complex), np.zeros((size, size), dtype=complex)
    for pair in map(list, mixer_pairs(size, mixer)):
        matrix[pair] = turn @ matrix[pair]
        derivative[pair] = turn @ derivative[pair] + flip @ matrix[pair]
    return matrix, derivative


@compiled(fastmath={"contract"})
def _multiply_out(
    factors: np.ndarray,
    derivatives: np.ndarray,
    us: np.ndarray,
    vs: np.ndarray,
    sizes: np.ndarray,
    pointers: np.ndarray,
    neighbours: np.ndarray,
    starts: np.ndarray,
    couplings: np.ndarray,
    phases: np.ndarray,
    around: np.ndarray,
    cost: np.ndarray,
    phase: np.ndarray,
) -> None:
    """Fill in the off-diagonal entries of `ClosedForm._traced_neighbours`."""
    m, n = sizes[us[0]], sizes[vs[0]]
    for pair in range(len(us)):
        u, v = us[pair], vs[pair]
        i, i_end, j, j_end = pointers[u], pointers[u + 1], pointers[v], pointers[v + 1]
        # Merge the two sorted lists of neighbours: each one's size, and its two tables.
        count = 0
        while i < i_end or j < j_end:
            w_u = neighbours[i] if i < i_end else len(sizes)
            w_v = neighbours[j] if j < j_end else len(sizes)
            w = w_u if w_u < w_v else w_v
            if w != u and w != v:
                around[count, 0] = sizes[w]
                around[count, 1] = starts[i] if w == w_u else 0
                around[count, 2] = starts[j] if w == w_v else 0
                count += 1
            i, j = i + (w == w_u), j + (w == w_v)

        for s in range(m * n):
            a, b, column = s // n, s % n, np.uint64(0)
            for w in range(count):
                size = around[w, 0]
                x, y = np.uint64(around[w, 1] + a * size), np.uint64(around[w, 2] + b * size)
                for c in range(np.uint64(size)):
                    cost[s, column + c] = couplings[x + c] + couplings[y + c]
                    phase[s, column + c] = phases[x + c] * phases[y + c]
                column += np.uint64(size)

        for s in range(m * n):
            for t in range(s):
                product, derivative, column = 1 + 0j, 0j, np.uint64(0)
                for w in range(count):
                    mean, weighted, size = 0j, 0j, np.uint64(around[w, 0])
                    for c in range(column, column + size):
                        both = phase[s, c] * phase[t, c].conjugate()
                        mean += both
                        weighted += (cost[s, c] - cost[t, c]) * both
                    mean, weighted, column = mean * (1 / size), weighted * (1 / size), column + size
                    product, derivative = product * mean, derivative * mean + product * weighted
                factors[pair, s, t], factors[pair, t, s] = product, product.conjugate()
                derivatives[pair, s, t] = -1j * derivative
                derivatives[pair, t, s] = 1j * derivative.conjugate()
