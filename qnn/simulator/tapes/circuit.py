"""The structure of a circuit, whatever its angles: its blocks of wires, and its layers.

Training runs one structure many times, so everything here is worked out once and kept.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from qnn.simulator.tapes import blocks
from qnn.simulator.tapes.constrained import ConstrainedBlock, Mixing
from qnn.simulator.tapes.gates import (
    MOST_LEVELS,
    MOST_WIRES,
    Element,
    Gate,
    PairRotation,
    Phases,
    Reading,
    Unfit,
    Unitary,
)
from qnn.simulator.tapes.layers import find_blocks, find_layers, without_parity_networks
from qnn.simulator.tapes.subspace import Subspace

# One block of up to this many wires is a general circuit, unless its mixer keeps a constraint.
PLAINLY_GENERAL = 16
# Each layer fills a table and sweeps the state, which over many layers a few gates do not repay.
_MOST_THIN_LAYERS, _FEW_GATES = 12, 4
ALL_JOINED = "gates that are not diagonal join all the wires"


def _starts_spread(elements: Sequence[Element], n_wires: int) -> bool:
    """Whether every wire is first put in both its states, which leaves no constraint to keep."""
    spread = set()
    for element in takewhile(lambda element: len(element.wires) <= 1, elements):
        action = element.action if isinstance(element, Gate) else None
        if isinstance(action, Unitary) and (len(action.rates) > 1 or action.parts.all()):
            spread.add(element.wires)
    return len(spread) == n_wires


class Blocks:
    """A circuit's wires, cut into the blocks that become the engine's variables.

    Args:
        operations: What each operation reads as, and the slot of its angle.
        n_wires: The number of wires.
        wanted: The slots whose derivatives are wanted.
        observables: The sums of Z words that will be measured.
        flipped: The mask of the wires on which an observable has X or Y.
    """

    def __init__(
        self,
        operations: tuple[tuple[Reading, int], ...],
        n_wires: int,
        wanted: frozenset[int],
        observables: tuple[Phases, ...],
        flipped: int,
    ) -> None:
        self.wanted, self.observables = wanted, observables
        self.elements = elements = without_parity_networks(
            [element._replace(slot=slot) for read, slot in operations for element in read.elements]
        )
        self.wires = find_blocks((e.wires for e in elements if isinstance(e, Gate)), n_wires)
        # An X or a Y leaves any smaller basis, so these blocks hold all their states.
        self.full = [any(flipped >> wire & 1 for wire in block) for block in self.wires]
        self._constrained: dict[int, ConstrainedBlock] = {}
        self._general = ""
        if len(self.wires) == 1 and n_wires <= PLAINLY_GENERAL:
            self._general = ALL_JOINED
        for index, block in enumerate(self.wires):
            if self.full[index]:
                if len(block) > MOST_WIRES:
                    self._general = f"X or Y is measured in a block of over {MOST_WIRES} wires"
            elif len(block) > MOST_WIRES or len(self.wires) == 1:
                with suppress(Unfit):
                    if not (self._general and _starts_spread(elements, n_wires)):
                        self._constrained[index] = ConstrainedBlock(block, elements, wanted)
        self._circuits: dict[tuple[int, ...], Circuit] = {}

    def circuit(self, values: np.ndarray) -> Circuit:
        """The circuit in layers, with each block dense or sparse as suits these angles."""
        sparse = {}
        for index, block in self._constrained.items():
            with suppress(Unfit):
                many = block.subspace(values.tolist()).basis.count > MOST_LEVELS
                # Matrices cost more Python, which pays only if other variables multiply the work.
                if many or block.is_wide or len(self.wires) == 1:
                    sparse[index] = block
        if self._general and not (sparse and self._general == ALL_JOINED):
            raise Unfit(self._general)
        if tuple(sparse) not in self._circuits:
            self._circuits[tuple(sparse)] = Circuit(self, sparse)
        circuit = self._circuits[tuple(sparse)]
        if circuit.is_thin:
            raise Unfit("its many layers have only a few gates each")
        return circuit


blocks_of = lru_cache(maxsize=32)(Blocks)


class Terms(NamedTuple):
    """A layer's phases: each term's place in `Circuit.words`, its slot and its weight."""

    words: np.ndarray
    slots: np.ndarray
    weights: np.ndarray
    # If all have one slot, it and each word's total weight.
    shared: tuple[int, np.ndarray] | None


class DenseBlock(NamedTuple):
    """A block whose layers are matrices.

    Attributes:
        structure: Its gates without their angles.
        gates: Where its gates are in `Circuit.gate_slots` and `Circuit.gate_factors`.
    """

    structure: blocks.BlockGates
    gates: slice


class SparseBlock(NamedTuple):
    """A block whose layers are lists of rotations."""

    block: ConstrainedBlock
    layers: list[Mixing]


class Circuit:
    """Layers of phases and of mixers, over blocks that are each dense or sparse."""

    def __init__(self, cut: Blocks, sparse: dict[int, ConstrainedBlock]) -> None:
        self.blocks, self.wanted, self.has_flips = cut.wires, cut.wanted, any(cut.full)
        layers = find_layers(_with_markers(cut, sparse), self.blocks, sparse.keys())
        self.depth = len(layers)
        sums = [*(phases for layer in layers for phases in layer.phases), *cut.observables]
        # The empty word comes first. It turns only the global phase, and stays out of the tables.
        self.words = tuple(dict.fromkeys([0, *(word for terms in sums for word in terms.words)]))
        self._index = {word: index for index, word in enumerate(self.words)}
        self.terms = [self._terms(layer.phases) for layer in layers]
        self._weights = {observable: self._totals([observable]) for observable in cut.observables}

        self.parts: list[DenseBlock | SparseBlock] = []
        dense_gates: list[Gate] = []
        for index, wires in enumerate(self.blocks):
            own = [layer.gates.get(index, []) for layer in layers]
            if block := sparse.get(index):
                runs = [[r for marker in gates for r in block.layers[marker.slot]] for gates in own]
                self.parts.append(SparseBlock(block, list(map(Mixing.of, runs))))
            else:
                structure = blocks.block_gates(own, wires, self.wanted, cut.full[index])
                start = len(dense_gates)
                dense_gates += [gate for gates in own for gate in gates]
                self.parts.append(DenseBlock(structure, slice(start, len(dense_gates))))
        self.gate_slots = np.array([gate.slot for gate in dense_gates], dtype=np.intp)
        n_wires, per_layer = sum(map(len, self.blocks)), len(dense_gates) / self.depth
        few_bits = len(self.blocks) == n_wires <= PLAINLY_GENERAL
        thin = self.depth > _MOST_THIN_LAYERS and per_layer < min(_FEW_GATES, n_wires / 2)
        self.is_thin = few_bits and thin
        self.gate_factors = np.array([gate.factor for gate in dense_gates], dtype=float)
        self.wanted_gates = np.flatnonzero([gate.slot in self.wanted for gate in dense_gates])
        # Whether a layer's phases need derivatives in several angles, and so word by word.
        self.by_term = any(
            not terms.shared and not self.wanted.isdisjoint(terms.slots.tolist())
            for terms in self.terms
        )

    def _totals(self, sums: Sequence[Phases]) -> np.ndarray:
        words = [self._index[word] for terms in sums for word in terms.words]
        totals = np.zeros(len(self.words))
        np.add.at(totals, words, [weight for terms in sums for weight in terms.weights])
        return totals

    def _terms(self, sums: Sequence[Phases]) -> Terms:
        slots = {terms.slot for terms in sums} or {0}
        return Terms(
            np.array([self._index[word] for terms in sums for word in terms.words], dtype=np.intp),
            np.array([terms.slot for terms in sums for _ in terms.words], dtype=np.intp),
            np.array([weight for terms in sums for weight in terms.weights], dtype=float),
            (slots.pop(), self._totals(sums)) if len(slots) == 1 else None,
        )

    def weights(self, observable: Phases) -> np.ndarray:
        """The weight of each of `words` in an observable. Callers must not change it."""
        return self._weights[observable]

    def variables(self, values: np.ndarray) -> list[blocks.Solved | Subspace]:
        """Each block's levels at these angles, with its matrices if it is dense."""
        angles = (self.gate_factors * values[self.gate_slots]).tolist()
        found: list[Any] = [None] * len(self.parts)
        # For each structure, the blocks that have each list of angles.
        copies: dict[blocks.BlockGates, dict[tuple[float, ...], list[int]]] = {}
        for index, part in enumerate(self.parts):
            if isinstance(part, DenseBlock):
                own = tuple(angles[part.gates])
                copies.setdefault(part.structure, {}).setdefault(own, []).append(index)
            else:
                found[index] = part.block.subspace(values.tolist())
        for structure, places in copies.items():
            solutions = blocks.solve(structure, tuple(places))
            for solved, indices in zip(solutions, places.values(), strict=True):
                for index in indices:
                    found[index] = solved
        return found


def _with_markers(cut: Blocks, sparse: dict[int, ConstrainedBlock]) -> list[Element]:
    """The elements, with one marker on a sparse block's wires for each of its runs of rotations.

    A marker's slot holds the run's key in `ConstrainedBlock.layers`.
    """
    elements: list[Element | None] = list(cut.elements)
    for index, block in sparse.items():
        for position in block.taken:
            elements[position] = block.phases.get(position)
        for position in block.layers:
            elements[position] = Gate(PairRotation(0, False, (), ()), cut.wires[index], position)
    return [element for element in elements if element]
