"""The joint distribution of the outputs, against the circuit written out by hand."""

import itertools

import jax
import numpy as np
import pennylane as qml
import pytest
import torch

import qnn
from tests.rus.test_network import random_case


def every_string(width):
    return np.array(list(itertools.product((0, 1), repeat=width)))


def circuit_probs(net, params, row=None):
    """default.qubit's own postselection, with one ancilla that every neuron reuses."""

    @qml.qnode(qml.device("default.qubit"), diff_method="backprop")
    def circuit(params):
        inputs = [f"in {index}" for index in range(net.sizes[0])]
        for index, wire in enumerate(inputs):
            qml.Hadamard(wire) if row is None else qml.RY(np.pi * row[index], wire)
        for depth, (weights, bias) in enumerate(net.unpack(params)):
            outputs = [f"{depth} {index}" for index in range(len(bias))]
            for index, wire in enumerate(outputs):
                qnn.rus_neuron(weights[:, index], bias[index], inputs, range(net.order), wire)
            inputs = outputs
        return qml.probs(wires=inputs)

    return circuit(params)


def value_and_gradient(function, params):
    def total(p):
        values = function(p)
        return (values * np.arange(1, values.size + 1).reshape(values.shape)).sum()

    return np.hstack([function(params).ravel(), qml.grad(total)(params)])


WAYS = [
    {},
    {"diff_method": "backprop"},
    {"device": "default.qubit"},
    {"device": "default.qubit", "encoding": "basis"},
    {"device": "default.qubit", "coherent": True, "diff_method": "backprop"},
]


@pytest.mark.parametrize("row", [None, [1, 0]])
@pytest.mark.parametrize(("sizes", "order"), [([2, 3], 1), ([2, 1], 2), ([2, 2, 1, 2], 1)])
def test_equals_the_circuit(sizes, order, row):
    params, _ = random_case(sizes)
    strings, reference = every_string(sizes[-1]), qnn.Network(sizes, order)
    expected = value_and_gradient(lambda p: circuit_probs(reference, p, row), params)
    for options in WAYS:
        net = reference.replace(**options)
        for function in (
            lambda p, net=net: net.probs(p, row),
            lambda p, net=net: qml.math.exp(net.log_prob(p, strings, row)),
        ):
            np.testing.assert_allclose(value_and_gradient(function, params), expected, atol=1e-10)


@pytest.mark.parametrize("options", [{}, {"device": "default.qubit", "encoding": "basis"}])
@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_frameworks(framework, options):
    net, strings = qnn.Network([2, 1, 2], **options), every_string(2)[1:]
    params, _ = random_case(net.sizes)

    def loss(p, bits):
        return net.log_prob(p, bits).sum() + net.probs(p)[0] + net.log_prob(p, bits, [[0, 1]])[1]

    if framework == "jax":
        found = jax.jit(jax.grad(loss))(jax.numpy.asarray(params), strings)
    else:
        tensor = torch.tensor(params.numpy(), requires_grad=True)
        [found] = torch.autograd.grad(loss(tensor, torch.tensor(strings)), tensor)
    np.testing.assert_allclose(found, qml.grad(lambda p: loss(p, strings))(params), atol=1e-3)


@pytest.mark.parametrize("sizes", [[2, 3], [2, 4, 3]])
@pytest.mark.parametrize("passing", ["qubits", "probabilities"])
def test_batches_broadcast_and_marginals_are_the_outputs(passing, sizes):
    net, strings = qnn.Network(sizes, passing=passing, clip=True), every_string(3)
    params, x = net.init(0), np.random.default_rng(0).normal(size=(4, 5, 2))
    probs = net.probs(params, x)
    np.testing.assert_allclose(probs @ strings, net(params, x), atol=1e-12)
    found = net.log_prob(params, strings, x[..., None, :])
    np.testing.assert_allclose(np.exp(found), probs, atol=1e-12)
    assert net.log_prob(params, strings[3], x[0, 0]) == pytest.approx(found[0, 0, 3])
    assert net.sample(params, 7, x).shape == (4, 5, 7, 3)
    assert net.probs(params, x[0, :0]).shape == (0, 8)


def test_64_outputs():
    net = qnn.Network([1, 64], seed=0)
    params, _ = random_case(net.sizes)
    [(weights, bias)], bits = net.unpack(params), net.sample(params, 5)
    theta = np.array([bias, bias + weights[0]])
    given_input = np.where(bits[:, None], np.sin(theta) ** 4, np.cos(theta) ** 4).prod(-1)
    success = (np.sin(theta) ** 4 + np.cos(theta) ** 4).prod(-1).sum()
    np.testing.assert_allclose(net.log_prob(params, bits), np.log(given_input.sum(1) / success))
    assert np.isfinite(qml.grad(lambda p: net.log_prob(p, bits).sum())(params)).all()
    with pytest.raises(qnn.TooLargeError, match="log_prob"):
        net.probs(params)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"encoding": "basis", "shots": 100},
        {"encoding": "basis", "device": "lightning.qubit"},
        {"encoding": "basis", "device": qml.device("default.qubit", seed=0), "shots": 1000},
    ],
)
def test_samples_follow_the_distribution(options):
    net = qnn.Network([2, 1, 2], seed=0, **options)
    params, _ = random_case(net.sizes, seed=1)
    bits = net.sample(params, 20_000)
    shares = np.bincount(bits @ [2, 1], minlength=4) / 20_000
    assert bits.shape == (20_000, 2)
    np.testing.assert_allclose(shares, circuit_probs(net, params), atol=0.012)


def test_the_qnode_takes_no_row():
    net = qnn.Network([2, 2], encoding="basis")
    params, _ = random_case(net.sizes)
    np.testing.assert_allclose(net.qnode(params), circuit_probs(net, params), atol=1e-10)


def test_bad_input():
    net = qnn.Network([2, 2])
    for bits, message in (([0, 1, 1], "bits must have shape"), ([0, 2], "only 0 and 1")):
        with pytest.raises(ValueError, match=message):
            net.log_prob(net.init(0), bits)
    with pytest.raises(qnn.TooLargeError):
        net.sample(net.init(0), 10**12)
    with pytest.raises(qnn.TooLargeError):
        qnn.Network([60, 1]).probs(np.zeros(61))
