"""The pulse gradients, which PennyLane offers only as a QNode's `diff_method`."""

import jax
import pennylane as qml
import pytest

import qnn
from tests.postselection import reference


def circuit(amplitude, pulsed=True):
    if pulsed:
        qml.evolve(qml.pulse.constant * qml.X(0))([amplitude], t=0.8)
    else:
        qml.RX(1.6 * amplitude, 0)
    qml.CRY(1.2, [0, 1])
    qml.measure(1, postselect=0)
    return qml.expval(qml.Z(0))


# With one term the pulse commutes with itself, so the stochastic rule is exact too.
@pytest.mark.parametrize("method", [qml.gradients.pulse_odegen, qml.gradients.stoch_pulse_grad])
@jax.enable_x64()
def test_gradient_of_a_pulse_before_a_postselection(method):
    node = qnn.defer_postselection(qml.QNode(circuit, qml.device("default.qubit"), "jax", method))
    expected = reference.gradient(lambda amplitude: circuit(amplitude, pulsed=False), 0.7)
    assert jax.jit(jax.grad(node))(0.7) == pytest.approx(expected, abs=1e-6)
