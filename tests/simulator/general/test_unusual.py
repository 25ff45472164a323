"""Circuits that one simulator or the other mishandles, against `default.qubit`'s plain values."""

import autograd
import numpy as np
import pennylane as qml
import pytest
from scipy.sparse import csr_matrix

from tests.simulator.circuits import assert_close, qnodes


class OnlyAMatrix(qml.operation.Operation):
    num_wires, num_params = 1, 1
    compute_matrix = staticmethod(qml.RY.compute_matrix)


GATES = {
    "angles of other types": lambda x: (qml.RX(1, 0), qml.RZ(np.array(2), 0), qml.RY(x, 0)),
    "a batch as a list": lambda x: qml.RX([0.1, 0.2], 0),
    "a batch of one": lambda x: qml.RX(np.array([0.1]), 0),
    "a batch of matrices": lambda x: qml.QubitUnitary(np.array([np.eye(2)[::-1], np.eye(2)]), 0),
    "a batch in one of three angles": lambda x: qml.Rot(x * np.array([1, 2]), 0.3, x, 0),
    "only a matrix": lambda x: (OnlyAMatrix(x, 0), OnlyAMatrix(0.2, 1)),
    "not unitary": lambda x: (qml.QubitUnitary(np.array([[1, 0.5], [0, 1]]), 0), qml.RX(x, 0)),
    "imaginary time": lambda x: qml.exp(qml.Z(0) + qml.X(0), x),
    "a controlled exponential": lambda x: qml.ctrl(qml.exp(1j * qml.X(0) @ qml.Y(2), x), 1),
    "a complex angle": lambda x: qml.RX(0.2j, 0),
    "a root past a full turn": lambda x: qml.pow(qml.RX(7.0, 0), 0.5),
    "phase estimation": lambda x: qml.QuantumPhaseEstimation(qml.RX(x, 0), estimation_wires=[1, 2]),
    "work wires": lambda x: qml.ctrl(qml.RX(x, 0), [1, 2, 3], [1, 0, 0], work_wires=[7]),
    "a reset": lambda x: qml.measure(1, reset=True),
}
SPARSE = csr_matrix(np.diag([1.0, 2.0]))
MEASUREMENTS = {
    "an identity on no wire": lambda: qml.expval(2 * qml.I() + qml.Z(0)),
    "an idle wire": lambda: qml.probs([5, 0]),
    "another basis": lambda: qml.probs(op=qml.X(0) @ qml.Y(1)),
    "terms that cancel": lambda: qml.expval(qml.Z(0) - qml.Z(0)),
    "a sparse term": lambda: qml.expval(qml.SparseHamiltonian(SPARSE, 1) + qml.X(0)),
    "a wire twice": lambda: qml.var(qml.X(0) @ qml.X(0) @ qml.Y(1)),
    "a power": lambda: qml.expval((qml.Z(0) + qml.X(1)) ** 2),
    "measured bits": lambda: qml.expval(2 * qml.measure(1) - qml.measure(0)),
    "mutual information": lambda: qml.mutual_info([0], [1]),
}


# default.qubit warns of the complex eigenvalues that it finds for a product on one wire.
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("name", GATES | MEASUREMENTS)
def test_values_and_gradients(name):
    def gates(x):
        qml.RY(x, 0), qml.CNOT([0, 1]), qml.RX(2 * x, 1), qml.CNOT([1, 0]), qml.RX(0.3, 0)
        if name in GATES:
            GATES[name](x)

    ours, theirs = qnodes(gates, MEASUREMENTS.get(name, lambda: qml.expval(qml.Y(0) + qml.Z(0))))
    np.testing.assert_allclose(ours(0.4), theirs(0.4), atol=1e-10)
    expected = np.sum(theirs(0.4 + 1e-5) ** 2 - theirs(0.4 - 1e-5) ** 2) / 2e-5
    assert_close(autograd.grad(lambda x: qml.math.sum(ours(x) ** 2))(0.4) + 0.0, expected, 1e-6)


def test_a_channel_is_refused():
    ours, _ = qnodes(lambda: qml.BitFlip(0.1, 0), qml.probs)
    with pytest.raises(qml.exceptions.DeviceError, match="BitFlip"):
        ours()


def test_a_gate_as_the_observable():
    ours, _ = qnodes(
        lambda: (qml.RY(0.6, 0), qml.CNOT([0, 1]), qml.X(1)), lambda: qml.expval(qml.SWAP([0, 1]))
    )
    assert ours() == pytest.approx(np.sin(0.6))


def test_a_sparse_observable_beside_a_function_of_the_state():
    def measure():
        return qml.purity([0]), qml.expval(qml.SparseHamiltonian(SPARSE, 0))

    ours, _ = qnodes(lambda x: (qml.RY(x, 0), qml.CNOT([0, 1])), measure)
    assert autograd.grad(lambda x: ours(x)[1])(0.6) == pytest.approx(np.sin(0.6) / 2)


@pytest.mark.parametrize("wrap", [qml.adjoint, lambda gate: qml.ctrl(gate, 1), lambda gate: gate])
@pytest.mark.parametrize("coefficient", [0.3j, 0.3])
def test_the_coefficient_of_an_exponential_is_left_as_it_is(wrap, coefficient):
    def gates(coefficients):
        qml.H(1), wrap(qml.exp(2 * qml.X(0), coefficients))

    ours, theirs = qnodes(gates, lambda: qml.probs(0))
    given = np.array([1, 2]) * coefficient
    expected = np.array([theirs(each) for each in given.tolist()])
    assert_close(ours(given), expected)
    assert given.tolist() == [coefficient, 2 * coefficient]
