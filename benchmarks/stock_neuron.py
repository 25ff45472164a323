"""The neuron in stock PennyLane at its fastest: fresh ancillas, broadcasting, a classical ratio."""

import itertools

import numpy as np
import pennylane as qml


def block(order, rotate, target, ancillas, sign=1):
    """Queue an order-k block. `rotate(wire, sign)` is RY(±2θ); `ancillas` yields fresh wires."""
    if order == 0:
        rotate(target, sign)
        return
    ancilla = next(ancillas)
    block(order - 1, rotate, ancilla, ancillas)
    qml.CRY(sign * np.pi, [ancilla, target])
    block(order - 1, rotate, ancilla, ancillas, -1)


def pair(order):
    """θ → P(success, output = 0 and 1), broadcast over any shape of angles."""

    @qml.qnode(qml.device("default.qubit", seed=0), diff_method="backprop")
    def circuit(theta):
        ancillas = iter(range(2**order - 1))
        block(order, lambda wire, sign: qml.RY(2 * sign * theta, wire), 2**order - 1, ancillas)
        return qml.probs(wires=range(2**order))

    return lambda theta: circuit(theta.reshape(-1))[:, :2].reshape((*theta.shape, 2))


def network(width):
    """(layers, x) → P(1 | success) of an order-1 network with one hidden layer, as one circuit."""

    @qml.qnode(qml.device("default.qubit", seed=0), diff_method="backprop")
    def circuit(theta, weights, bias):
        def last(wire, sign):
            for j in range(width):
                qml.CRY(2 * sign * weights[j], [width + 2 + j, wire])
            qml.RY(2 * sign * bias, wire)

        ancillas = iter(range(width + 1))
        for j in range(width):
            angle = theta[:, j]
            block(
                1, lambda wire, sign, t=angle: qml.RY(2 * sign * t, wire), width + 2 + j, ancillas
            )
        block(1, last, width + 1, ancillas)
        return qml.probs(wires=range(width + 2))

    def outputs(layers, x):
        (w1, b1), (w2, b2) = layers
        joint = circuit(x @ w1 + b1, w2[:, 0], b2[0])
        return joint[:, 1:2] / (joint[:, :1] + joint[:, 1:2])

    return outputs


def neuron_by_neuron(width):
    """The same function by qnn's own method, written by hand: one neuron, and a classical sum."""
    neuron, bits = pair(1), np.array(list(itertools.product((0, 1), repeat=width)))

    def outputs(layers, x):
        (w1, b1), (w2, b2) = layers
        hidden = neuron(x @ w1 + b1)[:, np.arange(width), bits].prod(-1)
        joint = hidden @ neuron(bits @ w2 + b2)[:, 0]
        return joint[:, 1:] / joint.sum(1, keepdims=True)

    return outputs


def born_machine(n_in, n_out, projected):
    """(weights, bias) → the outputs' joint distribution, on one ancilla that is postselected.

    A measurement costs default.qubit a wire. A projector costs none, but runs on no hardware.
    """

    @qml.qnode(qml.device("default.qubit", seed=0), diff_method="backprop")
    def circuit(weights, bias):
        for wire in range(n_in):
            qml.Hadamard(wire)
        for j in range(n_out):

            def rotate(target, sign, j=j):
                for i in range(n_in):
                    qml.CRY(2 * sign * weights[i, j], [i, target])
                qml.RY(2 * sign * bias[j], target)

            block(1, rotate, n_in + 1 + j, iter([n_in]))
            qml.Projector([0], n_in) if projected else qml.measure(n_in, postselect=0)
        return qml.probs(wires=range(n_in + 1, n_in + 1 + n_out))

    return circuit
