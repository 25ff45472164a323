"""Find places for copies of a transpiled circuit on a chip, by the chip's calibration.

A copy keeps the circuit's gates, so it needs qubits that are coupled in the same pattern.
"""

import math
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import rustworkx as rx

from qnn.devices.ibm.circuits import Transpiled

# A place is good enough if a shot there expects at most this many more errors than at the best
# place, or this many times as many. On a Heron that admits about 50 pairs of qubits.
_EXTRA_ERRORS, _ERROR_RATIO = 0.04, 1.5
# Bounds on one search: the matches kept, and the steps taken.
_MOST_MATCHES, _MOST_STEPS = 5000, 500_000
# IBM marks a broken gate by an error of 1.
_BROKEN = 0.5


class Placement(NamedTuple):
    """A transpiled circuit, and the physical qubit that each of its qubits runs on."""

    circuit: Transpiled
    qubits: tuple[int, ...]


class Chip:
    """A backend's couplings and errors."""

    def __init__(self, target: Any) -> None:
        self.target = target
        self._errors = cache(self._error_table)
        self._matches = lru_cache(maxsize=128)(self._search)
        self._ranked = lru_cache(maxsize=128)(self._rank)
        self._couplings = {
            tuple(sorted(qubits))
            for name in target
            for qubits, properties in target[name].items()
            if qubits is not None and len(qubits) == 2 and _error(properties) < _BROKEN
        }

    def place(self, circuit: Transpiled, taken: np.ndarray) -> Placement | None:
        """The best place on the qubits that are not `taken`, if it is good enough.

        On an empty chip it is the transpiler's own choice, as if the circuit ran alone.
        """
        own = Placement(circuit, circuit.qubits)
        if not taken.any():
            return own
        if len(circuit.qubits) > np.count_nonzero(~taken):
            return None
        least = _own_errors(self, circuit)
        if not self._couplings or math.isinf(least):
            return None
        qubits, taken = np.zeros(len(circuit.qubits), dtype=int), taken.copy()
        for group in _coupled_groups(circuit):
            best = self._best(circuit, group, taken)
            if best is None:
                return None
            qubits[list(group)], taken[best] = best, True
        found = Placement(circuit, tuple(qubits.tolist()))
        good = self.expected_errors(found) <= max(least + _EXTRA_ERRORS, least * _ERROR_RATIO)
        return found if good else None

    def capacity(self, circuit: Transpiled) -> int:
        """How many copies of `circuit` find a place."""
        taken, copies = np.zeros(self.target.num_qubits, dtype=bool), 0
        while placement := self.place(circuit, taken):
            taken[list(placement.qubits)] = True
            copies += 1
        return copies

    def expected_errors(self, placement: Placement) -> float:
        """The mean number of gates and measurements that err in one shot."""
        group = tuple(range(len(placement.qubits)))
        return float(self._score(placement.circuit, group, np.array([placement.qubits]))[0])

    def _best(self, circuit: Transpiled, group: tuple[int, ...], taken: np.ndarray) -> Any:
        """The free qubits on which the circuit's qubits `group` err least, or None."""
        places = self._ranked(circuit, group, frozenset())
        free = ~taken[places].any(axis=1)
        if len(places) == _MOST_MATCHES and not free.any():
            places = self._ranked(circuit, group, frozenset(np.flatnonzero(taken).tolist()))
            free = np.ones(len(places), dtype=bool)
        return places[free.argmax()] if free.any() else None

    def _rank(self, circuit: Transpiled, group: tuple[int, ...], without: frozenset) -> np.ndarray:
        pattern = frozenset(
            (group.index(min(on)), group.index(max(on)))
            for _, on in circuit.counts
            if len(on) == 2 and on[0] in group
        )
        places = self._matches(len(group), pattern, without)
        return places[np.argsort(self._score(circuit, group, places), kind="stable")]

    def _search(self, n_qubits: int, pattern: frozenset, without: frozenset) -> np.ndarray:
        """Rows of physical qubits that have every coupling in `pattern`."""
        chip = _graph(self.target.num_qubits, self._couplings)
        chip.remove_nodes_from(sorted(without))
        matches = rx.vf2_mapping(
            chip,
            _graph(n_qubits, pattern),
            subgraph=True,
            induced=False,
            id_order=False,
            call_limit=_MOST_STEPS,
        )
        rows = [sorted(match, key=match.__getitem__) for match in islice(matches, _MOST_MATCHES)]
        return np.array(rows, dtype=np.int32).reshape(-1, n_qubits)

    def _score(self, circuit: Transpiled, group: tuple[int, ...], places: np.ndarray) -> np.ndarray:
        physical = dict(zip(group, places.T, strict=True))
        total = np.zeros(len(places))
        for (name, on), count in circuit.counts.items():
            if on[0] in physical:
                total += count * self._errors(name, len(on))[tuple(physical[q] for q in on)]
        return total

    def _error_table(self, name: str, n_qubits: int) -> np.ndarray:
        """An instruction's error on each qubit or pair; infinite where the chip lacks it."""
        table = np.full((self.target.num_qubits,) * n_qubits, np.inf)
        for qubits, properties in self.target.get(name, {}).items():
            table[... if qubits is None else qubits] = _error(properties)
        return table


@lru_cache(maxsize=512)
def _own_errors(chip: Chip, circuit: Transpiled) -> float:
    return chip.expected_errors(Placement(circuit, circuit.qubits))


@lru_cache(maxsize=512)
def _coupled_groups(circuit: Transpiled) -> list[tuple[int, ...]]:
    """The sets of qubits that gates join, largest first. Each can be placed on its own."""
    graph = _graph(len(circuit.qubits), {on for _, on in circuit.counts if len(on) == 2})
    groups = (tuple(sorted(group)) for group in rx.connected_components(graph))
    return sorted(groups, key=len, reverse=True)


def _graph(n_nodes: int, edges: Any) -> rx.PyGraph:
    graph = rx.PyGraph(multigraph=False)
    graph.add_nodes_from(range(n_nodes))
    graph.add_edges_from_no_data(sorted(edges))
    return graph


def _error(properties: Any) -> float:
    return getattr(properties, "error", None) or 0.0
