"""A circuit as blocks and layers, and its run on the engine for one set of angles."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from qnn.simulator.kernels.bases import Listed
from qnn.simulator.kernels.layout import layout_of, may_mirror
from qnn.simulator.kernels.state import Amplitudes, aligned
from qnn.simulator.kernels.words import Placed, Words
from qnn.simulator.memory import require_memory
from qnn.simulator.tapes import blocks
from qnn.simulator.tapes.gates import NEGLIGIBLE, Gate, Phases, Step, Unfit, gathered, mask
from qnn.simulator.tapes.layers import find_blocks, find_layers, without_parity_networks

# One block of up to this many wires is a general circuit, with nothing to gain here.
_PLAINLY_GENERAL = 16


@lru_cache(maxsize=16)
def _words_over(words: tuple[int, ...], bases: tuple[tuple[int, ...], ...], n_wires: int) -> Words:
    wires = tuple(reversed(range(n_wires)))
    return Words(words, [Placed(Listed(n_wires, basis), wires) for basis in bases], True)


class Circuit:
    """The structure of a circuit, whatever its angles.

    Args:
        steps: Its gates and phases.
        n_wires: The number of wires.
        wanted: The slots whose derivatives are wanted.
        observables: The sums of Z words that will be measured.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        n_wires: int,
        wanted: Collection[int],
        observables: Sequence[Phases],
    ) -> None:
        steps = without_parity_networks(steps)
        joins = (step.wires for step in steps if isinstance(step, Gate))
        self.blocks, self.wanted = find_blocks(joins, n_wires), wanted
        if len(self.blocks) < 2 and n_wires <= _PLAINLY_GENERAL:
            raise Unfit("gates that are not diagonal join all the wires")
        self.layers = find_layers(steps, self.blocks)
        sums = [*(phases for layer in self.layers for phases in layer.phases), *observables]
        # The empty word comes first. It turns only the global phase, and stays out of the tables.
        self.words = tuple(dict.fromkeys([0, *(word for terms in sums for word in terms.words)]))
        self._index = {word: index for index, word in enumerate(self.words)}
        self.terms = [self._terms(layer.phases) for layer in self.layers]

    def _terms(self, sums: Sequence[Phases]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each term's word, slot and weight."""
        return (
            np.array([self._index[word] for terms in sums for word in terms.words], dtype=np.intp),
            np.array([terms.slot for terms in sums for _ in terms.words], dtype=np.intp),
            np.array([weight for terms in sums for weight in terms.weights], dtype=float),
        )

    def weights(self, observable: Phases) -> np.ndarray:
        """The weight of each of `words` in an observable."""
        words, _, weights = self._terms([observable])
        return np.bincount(words, weights, len(self.words)).astype(float)

    def variables(self, values: np.ndarray) -> list[blocks.Block]:
        """Each block's levels and matrices at these angles."""
        angles, solved = values.tolist(), []
        for index, block in enumerate(self.blocks):
            # The first wire is the highest bit, so that levels sort as PennyLane's outcomes do.
            place = {wire: position for position, wire in enumerate(reversed(block))}
            turns = [
                tuple(
                    (kind, tuple(map(place.get, wires)), factor * angles[slot], slot in self.wanted)
                    for kind, wires, slot, factor in layer.gates.get(index, ())
                )
                for layer in self.layers
            ]
            solved.append(blocks.solve(tuple(turns)))
        return solved


class Run:
    """The final state of a circuit for one set of angles.

    One buffer holds each layer's table in turn, and then each observable. It is rebuilt only
    when what is asked for is no multiple of what it holds.
    """

    def __init__(self, circuit: Circuit, values: np.ndarray, bytes_each: int) -> None:
        self.circuit, self.values = circuit, values
        self._variables = variables = circuit.variables(values)
        self.bases = tuple(
            tuple(mask(block, state) for state in variable.basis)
            for block, variable in zip(circuit.blocks, variables, strict=True)
        )
        self.sizes = sizes = tuple(map(len, self.bases))
        # The engine starts from the uniform state, so the preparing layer is often not needed.
        self._first = first = int(all(variable.uniform for variable in variables))
        x_only = np.array([variable.x_only[first:] for variable in variables], dtype=bool).T.copy()
        mirrored = bool(first and may_mirror(sizes) and x_only.all() and self._even())
        require_memory(sizes, bytes_each >> mirrored)

        self.layout = layout = layout_of(sizes, mirrored)
        stored = (self.bases[0][:1], *self.bases[1:]) if mirrored else self.bases
        self._words = _words_over(circuit.words[1:], stored, sum(map(len, circuit.blocks)))
        self._table = aligned(layout.stored)
        self._held: np.ndarray | None = None
        self._gammas, self._multiples = np.zeros((2, len(x_only)))
        matrices = np.hstack([variable.matrices[first:] for variable in variables])
        self.state = Amplitudes(layout, self._table, self._gammas, matrices, x_only, (), self._load)

    def _even(self) -> bool:
        """Whether no word changes sign when every variable swaps its two levels."""
        swapped = sum(low ^ high for low, high in self.bases)
        return not any((word & swapped).bit_count() & 1 for word in self.circuit.words)

    def table(self, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """The buffer, and the multiple of it that is the sum of words without its constant."""
        weights, held = weights[1:], self._held
        if held is not None:
            multiple = weights @ held / (held @ held) if held.any() else 0.0
            if np.all(np.abs(weights - multiple * held) <= NEGLIGIBLE * np.abs(weights)):
                return self._table, multiple
        self._words.fill(self._table, weights)
        self._held = weights
        return self._table, 1.0

    def spare(self) -> np.ndarray:
        """The buffer, for the caller to overwrite."""
        self._held = None
        return self._table

    def word_sums(self, table: np.ndarray) -> np.ndarray:
        """Σ table·Z(word) over all assignments for each word, and 0 for the empty one."""
        return np.append(0.0, self._words.sums(table) * (1 + self.layout.mirrored))

    def _load(self, layer: int) -> None:
        words, slots, weights = self.circuit.terms[layer + self._first]
        # With one angle, the table leaves it out, and so serves for the derivative too.
        shared = len(slots) and slots.min() == slots.max()
        weights = weights if shared else weights * self.values[slots]
        _, multiple = self.table(np.bincount(words, weights, len(self.circuit.words)).astype(float))
        self._multiples[layer] = multiple
        self._gammas[layer] = multiple * (self.values[slots[0]] if shared else 1.0)

    def global_phase(self) -> complex:
        angle = sum(w[t == 0] @ self.values[s[t == 0]] for t, s, w in self.circuit.terms)
        return complex(np.exp(-1j * angle))

    def outcomes(self, wires: Sequence[int]) -> np.ndarray:
        """For every assignment, the bits of these wires as a number, the first wire highest."""
        parts = [[gathered(state, tuple(wires)) for state in basis] for basis in self.bases]
        outcomes = np.zeros(1, dtype=np.intp)
        for part in reversed(parts):
            outcomes = np.add.outer(part, outcomes).ravel()
        return outcomes

    def bits(self, indices: np.ndarray) -> np.ndarray:
        """The bit of every wire in these assignments, of shape (assignments, wires)."""
        bits = np.empty((len(indices), sum(map(len, self.circuit.blocks))), dtype=np.int8)
        for block, basis in zip(self.circuit.blocks[::-1], self.bases[::-1], strict=True):
            indices, levels = np.divmod(indices, len(basis))
            bits[:, block] = np.array([[state >> w & 1 for w in block] for state in basis])[levels]
        return bits

    def gradient(self, observable: np.ndarray) -> np.ndarray:
        """The derivative of ⟨observable⟩ in each wanted slot. It uses up the state."""
        circuit, first, layout = self.circuit, self._first, self.layout
        terms, gradient = circuit.terms[first:], np.zeros(len(self.values))
        used = [set(slots.tolist()) for _, slots, _ in terms]
        by_term = any(len(slots) > 1 and not slots.isdisjoint(circuit.wanted) for slots in used)

        def add_terms(layer: int) -> None:
            words, slots, weights = terms[layer]
            np.add.at(gradient, slots, weights * self.word_sums(self.spare())[words])

        overlaps = self.state.overlaps(observable, add_terms if by_term else None)
        for layer, slots in enumerate(used):
            if len(slots) == 1 and not by_term:
                gradient[slots.pop()] += overlaps.phases[layer] * self._multiples[layer]
        duals = overlaps.duals
        for index, variable in enumerate(self._variables):
            own = duals[:, layout.offsets[index] : layout.offsets[index + 1]]
            for (_, gates), dual, generators in zip(
                circuit.layers[first:], own, variable.generators[first:], strict=True
            ):
                turned = [g for g in gates.get(index, ()) if g.slot in circuit.wanted]
                for gate, slope in zip(turned, (generators @ dual).real.tolist(), strict=True):
                    gradient[gate.slot] += gate.factor * slope
        return 2 * gradient
