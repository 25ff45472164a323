"""Shared bases and tallies of shots, against PennyLane's own."""

import numpy as np
import pennylane as qml
import pytest

from qnn.errors import TooLargeError
from qnn.simulator import tallies
from qnn.simulator.bases import Basis

BITS = np.random.default_rng(0).integers(2, size=(2, 9, 4))
WIRES = qml.wires.Wires(range(4))


@pytest.mark.parametrize("all_outcomes", [False, True])
def test_counts_are_pennylanes(all_outcomes):
    expected = qml.counts(all_outcomes=all_outcomes).process_samples(BITS[0], WIRES)
    found = tallies.count_bits(BITS[0], None, all_outcomes)
    assert list(found.items()) == list(expected.items())


def test_weighted_values_are_merged_and_those_never_drawn_are_dropped_unless_listed():
    values, times = np.array([1.0, -1.0, 1.0, 3.0]), [2, 0, 5, 0]
    assert tallies.count_values(values, times, listed=[3.0]) == {1.0: 7, 3.0: 0}


def test_frequencies_are_pennylanes_with_or_without_a_batch():
    for bits in (BITS, BITS[0]):
        expected = qml.probs(WIRES).process_samples(bits, WIRES)
        assert np.array_equal(tallies.frequencies(bits), expected)


def test_tables_of_every_outcome_are_refused_when_too_wide():
    wide = np.zeros((3, 70), dtype=np.uint8)
    assert tallies.count_bits(wide) == {"0" * 70: 3}
    with pytest.raises(TooLargeError, match="70 wires"):
        tallies.count_bits(wide, all_outcomes=True)
    with pytest.raises(TooLargeError, match="70 wires"):
        tallies.frequencies(wide)


def test_each_observable_is_diagonal_in_its_basis_and_few_bases_serve():
    observables = [
        qml.X("a") @ qml.Y(0),
        -2 * qml.Y(0),
        qml.X("a") + qml.Z(1),
        qml.Projector([1], 1),
        qml.Z(0),
        qml.X(0) + qml.Z(0),
        qml.Hadamard(1),
    ]
    bases = []
    chosen = [Basis.for_measurement(qml.sample(each), bases) for each in observables]
    assert [bases.index(basis) for basis in chosen] == [0, 0, 0, 0, 1, 2, 1]
    order = ["a", 0, 1]
    for observable, basis in zip(observables, chosen, strict=True):
        turn = qml.matrix(qml.tape.QuantumScript([qml.I(0), *basis.gates]), order)
        listed = qml.math.expand_matrix(np.diag(observable.eigvals()), observable.wires, order)
        assert np.allclose(turn @ qml.matrix(observable, order) @ turn.conj().T, listed)
