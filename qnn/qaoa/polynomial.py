"""The cost object: a real polynomial in bits, dense or sparse, of any degree."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qnn.errors import TooLargeError
from qnn.qaoa.encoding import Encoding
from qnn.simulator import engine

# From the sorted wires of each product to its coefficient.
Terms = dict[tuple[int, ...], float]
# A product of d bits is 2^d products of Z, so a few long ones can outgrow any circuit.
MAX_EXPANSION = 2**20
# The most pairs of a term and a row that `values` holds at once.
_CHUNK = 2**22
# Below this share of its wire's coefficients, a field is what rounding leaves of zero.
_ROUNDING = 1e-14


class Substitution(NamedTuple):
    """Old bits in terms of `n_bits` new ones: xᵢ = constants[i] + signs[i]·y[sources[i]]."""

    sources: np.ndarray
    signs: np.ndarray
    constants: np.ndarray
    n_bits: int

    def old_bits(self, new_bits: np.ndarray) -> np.ndarray:
        return self.constants + self.signs * new_bits[..., self.sources]


class Polynomial:
    """offset + x·matrix·x + Σ weight·Π xᵢ over the `higher` terms, for bits x.

    `values` and `table` leave the offset out, since a large one would round costs into ties.

    Attributes:
        matrix: Symmetric: an array, or a sparse array in compressed rows.
        higher: The terms of degree 3 and more.
        spin: Whether those are products of Zᵢ = 1 − 2xᵢ. Either form is exponentially longer in the
            other, so each stays as it came.
    """

    def __init__(
        self, matrix: Any, offset: float = 0.0, higher: Terms | None = None, spin: bool = False
    ) -> None:
        self.matrix, self.offset, self.higher, self.spin = matrix, offset, higher or {}, spin

    @classmethod
    def from_terms(cls, n_bits: int, terms: Terms, spin: bool = False) -> Polynomial:
        """The sum of products of distinct bits, or with `spin` of Z, of any degrees."""
        if spin:
            low = {wires: weight for wires, weight in terms.items() if len(wires) <= 2}
            higher = {wires: weight for wires, weight in terms.items() if len(wires) > 2}
            terms = _expanded(low, lambda wire: (1.0, -2.0, wire)) | higher
        return cls.from_own_terms(n_bits, terms, spin)

    @classmethod
    def from_own_terms(cls, n_bits: int, terms: Terms, spin: bool) -> Polynomial:
        """As `from_terms`, but those up to degree 2 are products of bits even with `spin`."""
        low = {wires: weight for wires, weight in terms.items() if len(wires) <= 2}
        offset = low.pop((), 0.0)
        ends = np.array([(wires[0], wires[-1]) for wires in low], dtype=np.int64).reshape(-1, 2)
        halves = np.array(list(low.values()), dtype=float) / 2
        upper = sparse.csr_array((halves, tuple(ends.T)), shape=(n_bits, n_bits))
        higher = {wires: weight for wires, weight in terms.items() if len(wires) > 2 and weight}
        return cls((upper + upper.T).tocsr(), offset, higher, spin)

    @property
    def n_bits(self) -> int:
        return self.matrix.shape[0]

    def largest_coefficient(self) -> float:
        return max(float(abs(self.matrix).max()), *map(abs, self.higher.values()), 0.0)

    def typical_degree(self) -> float:
        """The mean number of Z in the higher terms, or 2 if there are none."""
        if not self.higher:
            return 2.0
        degree = sum(map(len, self.higher)) / len(self.higher)
        # Multiplied out, a product of bits has a Z on each wire in half of its terms.
        return degree if self.spin else max(2.0, degree / 2)

    def values(self, bits: np.ndarray) -> np.ndarray:
        """The value of each row of `bits`, less the offset."""
        values = np.vecdot(bits @ self.matrix, bits)
        if not self.higher:
            return values
        rows = bits.reshape(-1, self.n_bits)
        n_chunks = 1 + len(rows) * len(self.higher) // _CHUNK
        higher = [self._higher_values(chunk) for chunk in np.array_split(rows, n_chunks)]
        return values + np.concatenate(higher).reshape(bits.shape[:-1])

    def _higher_values(self, rows: np.ndarray) -> np.ndarray:
        incidence, weights = self._higher_arrays
        n_set = incidence @ rows.T.astype(np.int32)
        degrees = np.diff(incidence.indptr)[:, None]
        return weights @ (1 - 2 * (n_set & 1) if self.spin else n_set == degrees)

    @cached_property
    def _higher_arrays(self) -> tuple[sparse.csr_array, np.ndarray]:
        """A row of ones for each higher term, at its wires; and the terms' weights."""
        wires = np.array([wire for term in self.higher for wire in term], dtype=np.int64)
        terms = np.repeat(np.arange(len(self.higher)), [len(term) for term in self.higher])
        ones, shape = np.ones(len(wires), dtype=np.int32), (len(self.higher), self.n_bits)
        return sparse.csr_array((ones, (terms, wires)), shape), np.array([*self.higher.values()])

    def table(self, encoding: Encoding, unit: float = 1.0, zero: float = 0.0) -> np.ndarray:
        """(values − zero) / unit for every valid state, in the order of `Encoding.unravel`."""
        matrix = self.matrix
        if not isinstance(matrix, np.ndarray):
            engine.require_memory(encoding.blocks, engine.ENERGY_BYTES)
            matrix = matrix.toarray()
        if not encoding.in_order:
            padded = np.zeros((len(matrix) + 1,) * 2)
            padded[:-1, :-1] = matrix
            matrix = padded.take(encoding.wires, axis=0).take(encoding.wires, axis=1)
        no_fields = np.zeros(len(matrix))
        table = engine.cost_table(encoding.blocks, no_fields, matrix / unit, -zero / unit)
        if self.higher:
            column = {wire: place for place, wire in enumerate(encoding.wires.tolist())}
            terms = {tuple(column[i] for i in wires): w / unit for wires, w in self.higher.items()}
            table += engine.term_table(encoding.blocks, terms, self.spin)
        return table

    def couplings(self) -> Any:
        """`matrix` without its diagonal, and dense or sparse as that is."""
        return self.matrix - self._diagonal_matrix(self.matrix.diagonal())

    def _diagonal_matrix(self, entries: np.ndarray) -> Any:
        return (np.diag if isinstance(self.matrix, np.ndarray) else sparse.diags_array)(entries)

    def links(self) -> sparse.csr_array:
        """For each two wires, the total size of the terms that hold both."""
        links = 2 * abs(sparse.csr_array(self.couplings()))
        incidence, weights = self._higher_arrays
        return (links + incidence.T @ (incidence * abs(weights)[:, None])).tocsr()

    def quadratic_terms(self) -> Terms:
        """`matrix` as products of one bit and of two."""
        rows, columns = self.matrix.nonzero()
        upper = rows <= columns
        rows, columns = rows[upper], columns[upper]
        entries = self.matrix[rows, columns].tolist() if len(rows) else []
        return dict(
            ((i,), entry) if i == j else ((i, j), 2 * entry)
            for i, j, entry in zip(rows.tolist(), columns.tolist(), entries, strict=True)
        )

    def z_terms(self) -> Terms:
        """The polynomial in products of Z: the constant, every wire's field, then the rest."""
        fields = -self.matrix.sum(axis=1) / 2
        # Left in, rounding errors would give like problems circuits of unlike shape.
        fields[abs(fields) < _ROUNDING * abs(self.matrix).sum(axis=1)] = 0
        terms: Terms = {(): float(self.offset + (self.matrix.sum() + self.matrix.trace()) / 4)}
        terms |= {(wire,): field for wire, field in enumerate(fields.tolist())}
        terms |= {pair: w / 4 for pair, w in self.quadratic_terms().items() if len(pair) == 2}
        higher = self.higher if self.spin else _expanded(self.higher, lambda i: (0.5, -0.5, i))
        for wires, weight in higher.items():
            terms[wires] = terms.get(wires, 0.0) + weight
        return terms

    def largest_flip(self) -> float:
        """A bound on how much flipping one bit can change the value."""
        fields, couplings = self.matrix.diagonal(), self.couplings()
        pull, size = couplings.sum(axis=1), abs(couplings).sum(axis=1)
        incidence, weights = self._higher_arrays
        higher = (2 if self.spin else 1) * (abs(weights) @ incidence)
        return float((abs(fields + pull) + size + higher).max())

    def mean_field(self, shares: np.ndarray) -> Polynomial:
        """The linear cost that each bit feels while the others, set this often, are averaged."""
        fields = self.matrix.diagonal() + 2 * (self.couplings() @ shares)
        means, rate = ((1 - 2 * shares).tolist(), -2) if self.spin else (shares.tolist(), 1)
        for wires, weight in self.higher.items():
            for wire in wires:
                fields[wire] += rate * weight * math.prod(means[i] for i in wires if i != wire)
        return Polynomial(sparse.diags_array(fields, format="csr"))

    def with_matrix(self, matrix: Any, offset: float) -> Polynomial:
        """The same higher terms with another quadratic part."""
        return Polynomial(matrix, offset, self.higher, self.spin)

    def substituted(self, change: Substitution) -> Polynomial:
        """The same function of new bits. A constant between 0 and 1 averages over that bit."""
        sources, signs, constants, n_bits = change
        fields, couplings = self.matrix.diagonal(), self.couplings()
        # Column i has one entry: old bit i's sign, in the row of its source.
        onto = sparse.csc_array((signs, sources, np.arange(self.n_bits + 1)), (n_bits, self.n_bits))
        pulls = couplings @ constants
        matrix = onto @ (onto @ couplings).T + self._diagonal_matrix(onto @ (fields + 2 * pulls))
        offset = self.offset + float((fields + pulls) @ constants)
        if not isinstance(matrix, np.ndarray):
            matrix = matrix.tocsr()
        if not self.higher:
            return Polynomial(matrix, offset)
        if self.spin:
            constants = 1 - 2 * constants - signs
        factors = list(zip(constants.tolist(), signs.tolist(), sources.tolist(), strict=True))
        terms = _expanded(self.higher, factors.__getitem__, self.spin)
        rest = Polynomial.from_terms(n_bits, terms, self.spin)
        return rest.with_matrix(matrix + rest.matrix, offset + rest.offset)


def product(wires: Iterable[int], spin: bool) -> tuple[int, ...]:
    """The sorted wires that are left of a product, given x² = x or, for spins, Z² = 1."""
    left: set[int] = set()
    for wire in wires:
        left = left ^ {wire} if spin else left | {wire}
    return tuple(sorted(left))


def _expanded(terms: Mapping[tuple[int, ...], float], factor: Any, spin: bool = False) -> Terms:
    """Multiply out terms whose variable i becomes a + b·(variable j), for factor(i) = a, b, j.

    `spin` says whether the new variables square to 1, or to themselves.
    """
    total: Terms = defaultdict(float)
    for wires, weight in terms.items():
        factors = list(map(factor, wires))
        if 2 ** sum(bool(a and b) for a, b, _ in factors) > MAX_EXPANSION:
            raise TooLargeError(
                f"A product of {len(wires)} bits would take over {MAX_EXPANSION:,} gates. Use "
                "shorter terms, or products of Z with spin=True."
            )
        parts: list[tuple[tuple[int, ...], float]] = [((), weight)]
        for a, b, new in factors:
            without = [(part, w * a) for part, w in parts] if a else []
            parts = without + ([((*part, new), w * b) for part, w in parts] if b else [])
        for part, w in parts:
            total[product(part, spin)] += w
    return dict(total)
