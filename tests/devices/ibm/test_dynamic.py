"""Mid-circuit measurements and conditions on IBMDevice, and what it refuses."""

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

import qnn
from tests.devices.ibm.helpers import SHOTS, TOLERANCE, on_both, quiet


def test_mid_circuit_measurements_can_be_used_and_read():
    def circuit():
        qml.RY(1.0, "a"), qml.RY(2.0, "b")
        first = qml.measure("a", reset=True)
        qml.cond(first, qml.RX, qml.RY)(0.8, "b")
        qml.CRY(2.5, ["b", "a"])
        second = qml.measure("a")
        qml.cond(second == 0, qml.Rot)(0.1, 0.9, 0.3, "b")
        return (
            qml.probs(wires=["b", "a"]),
            qml.probs(op=[second, first]),
            qml.expval(first - 0.5 * second),
        )

    for found, expected in zip(*on_both(circuit, quiet()), strict=True):
        np.testing.assert_allclose(found, expected, atol=TOLERANCE)


def test_gates_under_a_condition_have_exact_shift_gradients():
    def circuit(angles):
        qml.RY(angles[0], 0), qml.RY(1.2, 2)
        flag = qml.measure(0)
        qml.cond(flag, qml.RY)(angles[1], 1), qml.cond(flag, qml.CRY)(angles[2], [2, 1])
        qml.RY(0.3, 1)
        return qml.expval(qml.Z(1))

    angles = pnp.array([2.0, 0.7, 1.1])
    expected = qml.grad(qml.QNode(circuit, qml.device("default.qubit")))(angles)
    found = qml.grad(qml.QNode(circuit, quiet(), shots=5000))(angles)
    np.testing.assert_allclose(found, expected, atol=0.04)


def nested():
    first, second = qml.measure(0), qml.measure(1)
    qml.cond(first, lambda: qml.cond(second, qml.X)(2))()


def combined():
    qml.cond(qml.measure(0) & qml.measure(1), qml.X)(2)


def conditional():
    qml.cond(qml.measure(0), qml.X)(2)


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        (nested, {}, "inside a condition"),
        (combined, {}, "one measurement"),
        (lambda: qml.measure(0, postselect=1), {}, "qnn.defer_postselection"),
        (conditional, {"dynamical_decoupling": True}, "dynamical decoupling"),
        (conditional, {"backend": "ibm:fake_guadalupe"}, "fake_guadalupe cannot"),
        (lambda: qml.RY(np.nan, 0), {}, "NaN"),
        (lambda: [qml.H(wire) for wire in range(6)], {}, "needs 6 qubits.* has 5"),
    ],
)
def test_what_ibm_cannot_run_is_refused_before_any_job(jobs, body, options, message):
    @qml.qnode(qnn.IBMDevice(**{"backend": "ibm:fake_manila", **options}), shots=10)
    def circuit():
        qml.H(0), qml.H(1), body()
        return qml.probs(wires=2)

    with pytest.raises(ValueError, match=message):
        circuit()
    assert not jobs


def test_deferring_runs_a_condition_that_ibm_would_refuse():
    @qml.qnode(quiet(), shots=SHOTS, mcm_method="deferred")
    def circuit():
        qml.H(0), qml.H(1), combined()
        return qml.probs(wires=2)

    np.testing.assert_allclose(circuit(), [0.75, 0.25], atol=TOLERANCE)


def test_the_gradient_of_a_conditional_gate_when_measurements_are_deferred():
    device = qnn.IBMDevice("ibm:fake_fez", seed=0, noise=False)

    @qml.qnode(device, shots=8000, mcm_method="deferred")
    def circuit(x):
        qml.H(0)
        qml.cond(qml.measure(0), qml.RX)(x, 1)
        qml.cond(qml.measure(2), qml.RY)(0.3, 1)
        return qml.expval(qml.Z(1))

    assert qml.grad(circuit)(qml.numpy.array(0.7)) == pytest.approx(-np.sin(0.7) / 2, abs=0.03)
