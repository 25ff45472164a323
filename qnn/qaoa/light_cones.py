"""The exact mean cost of a large, sparse problem, from one small simulation for each term.

After p layers a term depends only on the blocks within p steps of it, which are its light cone
(Farhi et al., arXiv 1411.4028). Terms with equal cones share one simulation.
"""

from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qnn.qaoa.encoding import Encoding
from qnn.qaoa.polynomial import Polynomial
from qnn.qaoa.problem import Problem
from qnn.qaoa.simulation import MOST_STATES, ansatz, state_bytes
from qnn.simulator import memory

# The cones' tables are kept between calls if they have at most this many entries in all.
_MOST_KEPT = 2**25
SortedTerms = tuple[tuple[tuple[int, ...], float], ...]
# The blocks that some terms act on.
Support = tuple[int, ...]


class Cone(NamedTuple):
    """A term's surroundings, on wires of their own. Equal cones give equal means."""

    encoding: Encoding
    cost: SortedTerms
    observed: SortedTerms


class LightCones:
    """The mean as a `Loss`. Build one with `LightCones.of`."""

    name = "light cones"

    def __init__(self, problem: Problem, mixer: str, cones: Counter[Cone]) -> None:
        self._problem, self._mixer, self._cones = problem, mixer, cones
        self.work = sum(cone.encoding.n_states for cone in cones)
        self._keeps_tables = self.work <= _MOST_KEPT

    @classmethod
    def of(cls, problem: Problem, mixer: str, depth: int) -> LightCones | None:
        """The cones after `depth` layers; None if they are no smaller than the whole problem."""
        most_states = min(problem.n_states // 2, MOST_STATES)
        if np.diff(problem.neighbours.indptr).max() >= most_states.bit_length():
            return None
        graph = _TermGraph(problem)
        cones: Counter[Cone] = Counter()
        for support in graph.terms:
            if (cone := graph.cone(support, depth, most_states)) is None:
                return None
            cones[cone] += 1
        return cls(problem, mixer, cones)

    def n_bytes(self, gradient: bool) -> int:
        each = memory.GRADIENT_BYTES if gradient else memory.ENERGY_BYTES + memory.TABLE_BYTES
        states = [state_bytes(cone.encoding, self._mixer, each) for cone in self._cones]
        kept = 2 * memory.TABLE_BYTES * self.work if self._keeps_tables else 0
        return kept + max(states, default=0)

    def _tables(self, cone: Cone) -> list[np.ndarray]:
        """The scaled cost and the observed terms, for each of the cone's states."""
        width, spin = cone.encoding.n_qubits, self._problem.polynomial.spin
        parts = (
            Polynomial.from_own_terms(width, dict(t), spin) for t in (cone.cost, cone.observed)
        )
        return [part.table(cone.encoding, self._problem.scale) for part in parts]

    @cached_property
    def _kept(self) -> list[list[np.ndarray]]:
        return list(map(self._tables, self._cones))

    def _mean(self, angles: np.ndarray, differentiate: bool) -> tuple[float, np.ndarray]:
        value = -self._problem.moments_less_offset[0] / self._problem.scale
        gradient = np.zeros(angles.shape)
        tables = self._kept if self._keeps_tables else map(self._tables, self._cones)
        for (cone, count), (cost, observed) in zip(self._cones.items(), tables, strict=True):
            state = ansatz(cone.encoding.blocks, self._mixer).run(cost, angles)
            value += count * state.expectation(observed)
            if differentiate:
                gradient += count * state.gradient(observed)
        return value, gradient

    def value(self, angles: np.ndarray) -> float:
        return self._mean(angles, differentiate=False)[0]

    def value_and_grad(self, angles: np.ndarray) -> tuple[float, np.ndarray]:
        return self._mean(angles, differentiate=True)


class _TermGraph:
    """The cost's terms, gathered by the blocks that they act on."""

    def __init__(self, problem: Problem) -> None:
        self._encoding, cost = problem.encoding, problem.polynomial
        owners = self._encoding.owners.tolist()
        self.terms: dict[Support, list[tuple[tuple[int, ...], float]]] = defaultdict(list)
        for wires, weight in (cost.quadratic_terms() | cost.higher).items():
            self.terms[tuple(sorted({owners[wire] for wire in wires}))].append((wires, weight))
        degrees = Counter(block for support in self.terms for block in support)

        def look(support: Support) -> tuple[list[float], list[int]]:
            weights = sorted(weight for _, weight in self.terms[support])
            return weights, sorted(degrees[block] for block in support)

        # Visiting like terms in like order makes most cones of one shape come out equal.
        self._touching: dict[int, list[Support]] = defaultdict(list)
        for support in sorted(self.terms, key=look):
            for block in support:
                self._touching[block].append(support)

    def cone(self, root: Support, depth: int, most_states: int) -> Cone | None:
        """The light cone of the terms on `root`, unless it has over `most_states` states."""
        members: dict[int, tuple[int, ...]] = {}
        supports: set[Support] = set()
        reached, n_states = list(root), 1
        for layer in range(depth + 1):
            newest = [block for block in dict.fromkeys(reached) if block not in members]
            for block in newest:
                members[block] = self._encoding.wires_of(block)
                n_states *= self._encoding.sizes[block]
                if n_states > most_states:
                    return None
            # Terms that touch only the outermost blocks cancel, so they are left out.
            if layer < depth:
                touching = [support for block in newest for support in self._touching[block]]
                supports.update(touching)
                reached = [block for support in touching for block in support]

        place, encoding = self._encoding.restricted(members)

        def renumbered(chosen: set[Support]) -> SortedTerms:
            terms = (term for support in chosen for term in self.terms[support])
            return tuple(sorted((tuple(sorted(map(place.__getitem__, on))), w) for on, w in terms))

        return Cone(encoding, renumbered(supports), renumbered({root}))
