"""A circuit's run on the engine, for one set of angles."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from qnn.simulator.kernels.bases import FixedWeight, Listed, joint_bits
from qnn.simulator.kernels.buffers import reused
from qnn.simulator.kernels.layout import layout_of, may_mirror
from qnn.simulator.kernels.paulis import Observables
from qnn.simulator.kernels.sparse import fixed_weight_bytes
from qnn.simulator.kernels.state import Amplitudes, Overlaps, SparseVariable
from qnn.simulator.kernels.words import Placed, Words
from qnn.simulator.memory import AMPLITUDE_BYTES, TABLE_BYTES, require_memory
from qnn.simulator.tapes.blocks import Solved
from qnn.simulator.tapes.circuit import Circuit, SparseBlock, Terms
from qnn.simulator.tapes.gates import mask
from qnn.simulator.tapes.phases import PhaseTable
from qnn.simulator.tapes.subspace import Mixer, Subspace

# Bits are unpacked for this many levels at a time.
_BATCH = 2**16
_observables_over = lru_cache(maxsize=4)(Observables)


@lru_cache(maxsize=8)
def _words_over(words: tuple[int, ...], variables: tuple[Placed, ...], mirrored: bool) -> Words:
    if mirrored:
        basis, wires = variables[0]
        lower = int("".join(map(str, basis.bits(np.arange(1))[0])), 2)
        variables = (Placed(Listed(len(wires), [lower]), wires), *variables[1:])
    return Words(words, variables, spin=True)


def _load_layer(
    layers: Sequence[Terms],
    values: np.ndarray,
    n_words: int,
    table: PhaseTable,
    gammas: np.ndarray,
    multiples: np.ndarray,
    layer: int,
) -> None:
    """Put a layer's phases in the table, and note its angle and the table's multiple."""
    terms, angle = layers[layer], 1.0
    if terms.shared:
        # With one angle, the table leaves it out, and so serves for the derivative too.
        slot, weights = terms.shared
        angle = values[slot]
    else:
        weights = np.bincount(terms.words, terms.weights * values[terms.slots], n_words)
    multiples[layer] = table.load(weights[1:])
    gammas[layer] = multiples[layer] * angle


class Run:
    """The final state of a circuit for one set of angles."""

    def __init__(self, circuit: Circuit, values: np.ndarray, bytes_each: int) -> None:
        self.circuit, self.values = circuit, values
        variables = circuit.variables(values)
        self._placed = tuple(map(Placed, [v.basis for v in variables], circuit.blocks, strict=True))
        self.sizes = sizes = tuple([variable.basis.count for variable in variables])
        self._dense = dense = {i: v for i, v in enumerate(variables) if isinstance(v, Solved)}
        subspaces = {i: v for i, v in enumerate(variables) if isinstance(v, Subspace)}
        self._sparse = {i: p for i, p in enumerate(circuit.parts) if isinstance(p, SparseBlock)}

        # The engine starts from the uniform state, so the preparing layer is often not needed.
        mixes_first = any(part.layers[0].rotations for part in self._sparse.values())
        self._first = first = int(not mixes_first and all(v.uniform for v in dense.values()))
        x_only = np.zeros((circuit.depth - first, len(sizes)), dtype=bool)
        x_only.T[list(dense)] = [v.x_only[first:] for v in dense.values()] or False
        mirrored = bool(first and may_mirror(sizes) and x_only.all() and self._is_even())
        extra = math.ceil(self._sparse_bytes(subspaces) / math.prod(sizes))
        require_memory(sizes, (bytes_each // 2 if mirrored else bytes_each) + extra)

        self.layout = layout = layout_of(sizes, mirrored, tuple(subspaces))
        self._words = _words_over(circuit.words[1:], self._placed, mirrored)
        self._table = PhaseTable(self._words)
        gammas, self._multiples = np.zeros((2, len(x_only)))
        # A method of this run would make a cycle, and keep the state until garbage is collected.
        layers = circuit.terms[first:], values, len(circuit.words)
        load_layer = partial(_load_layer, *layers, self._table, gammas, self._multiples)
        matrices = [np.empty((circuit.depth, 0), complex), *(v.matrices for v in dense.values())]
        self._mixers: list[list[tuple[Mixer, np.ndarray]]] = []
        sparse = [self._sparse_variable(index, subspace) for index, subspace in subspaces.items()]
        self.state = Amplitudes(
            layout,
            self._table.entries,
            gammas,
            np.concatenate(matrices, axis=1)[first:],
            x_only,
            sparse,
            load_layer,
        )

    def _is_even(self) -> bool:
        """Whether all that is run or measured is the same when every variable swaps its levels."""
        blocks, circuit = self.circuit.blocks, self.circuit
        swapped = sum(mask(blocks[i], v.states[0] ^ v.states[1]) for i, v in self._dense.items())
        odd = any((word & swapped).bit_count() & 1 for word in circuit.words)
        return not odd and not circuit.has_flips

    def _sparse_bytes(self, subspaces: dict[int, Subspace]) -> int:
        """The memory for the sparse variables' starts and for fixed-weight mixers."""
        total = 0
        for index, subspace in subspaces.items():
            # The start's amplitudes, and about as much as a table for the rows of `Words`.
            total += (AMPLITUDE_BYTES + TABLE_BYTES) * subspace.basis.count
            if isinstance(basis := subspace.basis, FixedWeight):
                distinct = {mixing.rotations for mixing in self._sparse[index].layers}
                total += sum(fixed_weight_bytes(basis, len(rotations)) for rotations in distinct)
        return total

    def _sparse_variable(self, index: int, subspace: Subspace) -> SparseVariable:
        columns, layers, mixers = self.layout.count // subspace.basis.count, [], []
        for rotations, slots in self._sparse[index].layers[self._first :]:
            mixer = subspace.mixer(rotations, columns)
            sources, angles = slots[mixer.sources], np.zeros(mixer.n_gates)
            np.add.at(angles, mixer.gates, mixer.factors * self.values[sources])
            layers.append((mixer.engine, angles))
            mixers.append((mixer, sources))
        self._mixers.append(mixers)
        return SparseVariable(index, layers, subspace.start)

    def table(self, weights: np.ndarray, exactly: bool = False) -> tuple[np.ndarray, float]:
        """A sum of words, less its constant, as a table and a number to multiply it by.

        The table lasts until the next is asked for. With `exactly`, the number is 1.
        """
        return self._table.entries, self._table.load(weights[1:], exactly)

    def word_sums(self, table: np.ndarray) -> np.ndarray:
        """Σ table·Z(word) over all assignments for each word, and 0 for the empty one."""
        return np.append(0.0, self._words.sums(table) * self.layout.copies)

    def apply(self, planes: np.ndarray, terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A sum of Pauli words, as `Observables.apply` takes it, times a state."""
        return _observables_over(self._placed).apply(planes, terms, weights)

    def global_phase(self) -> complex:
        angle = sum(w[t == 0] @ self.values[s[t == 0]] for t, s, w, _ in self.circuit.terms)
        return complex(np.exp(-1j * angle))

    def outcomes(self, wires: Sequence[int]) -> np.ndarray:
        """For every assignment, the bits of these wires as a number, the first wire highest."""
        value = {wire: 1 << place for place, wire in enumerate(reversed(wires))}
        outcomes = np.zeros(1, dtype=np.intp)
        for basis, block in reversed(self._placed):
            own, levels = np.array([value.get(wire, 0) for wire in block]), np.arange(basis.count)
            part = [basis.bits(levels[i : i + _BATCH]) @ own for i in range(0, basis.count, _BATCH)]
            outcomes = np.add.outer(np.concatenate(part), outcomes).ravel()
        return outcomes

    def bits(self, indices: np.ndarray, wires: Sequence[int]) -> np.ndarray:
        """The bits of these wires in some assignments, of shape (assignments, wires)."""
        column = np.argsort(sum(self.circuit.blocks, ()))
        return joint_bits([basis for basis, _ in self._placed], indices)[:, column[list(wires)]]

    def _overlaps_by_term(self, observed: np.ndarray, gradient: np.ndarray) -> Overlaps:
        """Run back, and add the overlap of each term of the phases to its slot of `gradient`."""
        table = self._table
        products = reused(len(table.entries)) if table.is_worth_keeping else table.entries

        def add_terms(layer: int) -> None:
            if products is table.entries:
                table.forget()
            words, slots, weights, _ = self.circuit.terms[layer + self._first]
            np.add.at(gradient, slots, weights * self.word_sums(products)[words])

        return self.state.overlaps(observed, products, add_terms)

    def gradient(self, observed: np.ndarray) -> np.ndarray:
        """The derivative of an observable's mean in each wanted slot. It uses up the state.

        `observed` is the observable's table, or the planes of the observable times the state.
        """
        circuit, first, offsets = self.circuit, self._first, self.layout.offsets
        terms, gradient = circuit.terms[first:], np.zeros(len(self.values))

        if circuit.by_term:
            overlaps = self._overlaps_by_term(observed, gradient)
        else:
            overlaps = self.state.overlaps(observed)
        for layer, own in enumerate(terms):
            if own.shared and not circuit.by_term:
                gradient[own.shared[0]] += overlaps.phases[layer] * self._multiples[layer]
        if len(gates := circuit.wanted_gates):
            duals = overlaps.duals
            derivatives = [
                np.einsum(
                    "ge,ge->g", v.generators, duals[v.layers - first, offsets[i] : offsets[i + 1]]
                )
                for i, v in self._dense.items()
            ]
            each = circuit.gate_factors[gates] * np.concatenate(derivatives).real
            np.add.at(gradient, circuit.gate_slots[gates], each)
        for mixers, layers in zip(self._mixers, overlaps.gates, strict=True):
            for (mixer, slots), of_gates in zip(mixers, layers, strict=True):
                np.add.at(gradient, slots, mixer.factors * of_gates[mixer.gates])
        return 2 * gradient
