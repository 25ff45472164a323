"""Draw shots from a state of `lightning.qubit`, in as few bases as the measurements allow.

Its own sampler draws anew for every term of a sum, and refuses the variance of one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import CountsMP, ExpectationMP, Shots, VarianceMP

from qnn import _bits
from qnn.simulator.bases import Basis, shared_letters
from qnn.simulator.general.lowering import Unsupported
from qnn.simulator.tallies import count_bits

# As for `default.qubit`: the slack is for a state that was given in single precision.
_NORM_TOLERANCE = 1e-6


# The outcomes drawn in each basis. An outcome is the number that the basis's wires spell.
Outcomes = dict[Basis, np.ndarray]


class ShotReader:
    """The bases that measurements on numbered wires need, and how to read each from its shots."""

    def __init__(self, measurements: Sequence[Any]) -> None:
        self.bases: list[Basis] = []
        self._readers = [self._reader(process) for process in measurements]

    def results(
        self, probabilities: Callable[[Basis], np.ndarray], shots: Shots, rng: np.random.Generator
    ) -> list[list[Any]]:
        """For each entry of the shot vector, the result of each measurement."""
        drawn = {basis: _draw(probabilities(basis), shots.total_shots, rng) for basis in self.bases}
        entries = ({basis: drawn[basis][slice(*span)] for basis in drawn} for span in shots.bins())
        return [[read(outcomes) for read in self._readers] for outcomes in entries]

    def _reader(self, process: Any) -> Callable[[Outcomes], Any]:
        observable = process.obs
        sentence = observable.pauli_rep if observable is not None else None
        if sentence and type(process) is ExpectationMP:
            terms = [
                (weight, word, Basis.for_word(word or {0: "Z"}, self.bases))
                for word, weight in sentence.items()
            ]
            return lambda outcomes: sum(
                np.real(weight) * _signs(word, basis, outcomes).mean()
                for weight, word, basis in terms
            )
        if sentence and type(process) is VarianceMP and (letters := shared_letters(sentence)):
            basis = Basis.for_word(letters, self.bases)
            return lambda outcomes: np.var(
                sum(np.real(w) * _signs(word, basis, outcomes) for word, w in sentence.items())
            )
        if observable is not None and not observable.has_diagonalizing_gates:
            raise Unsupported
        basis = Basis.for_measurement(process, self.bases)
        return lambda outcomes: _from_bits(process, basis, outcomes[basis])


def _from_bits(process: Any, basis: Basis, drawn: np.ndarray) -> Any:
    wires = qml.wires.Wires(sorted(basis.letters))
    bits = _bits.from_indices(drawn, len(wires))
    if type(process) is CountsMP and process.obs is None and process.mv is None:
        return count_bits(bits[:, wires.indices(process.wires)], None, process.all_outcomes)
    return process.process_samples(bits, wires)


def _signs(word: Any, basis: Basis, outcomes: Outcomes) -> np.ndarray:
    """The eigenvalue of a Pauli word in each shot."""
    mask = _bits.to_indices([wire in word for wire in sorted(basis.letters)])
    return 1.0 - 2.0 * (np.bitwise_count(outcomes[basis] & mask) % 2)


def _draw(probabilities: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
    """As `rng.choice`, without its copies of the table, which is overwritten."""
    cumulative = np.cumsum(probabilities, out=probabilities)
    if not abs(cumulative[-1] - 1) <= _NORM_TOLERANCE:
        raise ValueError(
            f"The probabilities do not sum to 1, but to {cumulative[-1]}. Check that every "
            "parameter is finite, every matrix unitary and every prepared state normalised."
        )
    return cumulative.searchsorted(rng.random(shots) * cumulative[-1], side="right")
