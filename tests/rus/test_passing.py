"""Layers that pass on probabilities, and clipped angles."""

import math

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import numpy as pnp

import qnn
from qnn.rus.neuron import Neuron
from tests.rus.test_network import random_case, value_and_gradients

X = np.random.default_rng(0).normal(size=(3, 2))


class ByHand:
    """Stacked activations, from sines and cosines."""

    def __init__(self, net):
        self.net, self.sizes = net, net.sizes

    def __call__(self, params, x):
        power = 2 ** (self.net.order + 1)
        for weights, bias in self.net.unpack(params):
            theta = (
                pnp.clip(x @ weights + bias, 0, np.pi / 2) if self.net.clip else x @ weights + bias
            )
            x = pnp.sin(theta) ** power / (pnp.sin(theta) ** power + pnp.cos(theta) ** power)
        return x


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"order": 4, "tries": math.inf},
        {"order": 3, "diff_method": "backprop"},
        {"device": "default.qubit", "tries": 2},
        {"device": "default.qubit", "diff_method": "backprop"},
        {"device": "lightning.qubit", "order": 2},
    ],
)
def test_equals_stacked_activations(options, clip):
    net = qnn.Network([2, 30, 3, 2], passing="probabilities", clip=clip, **options)
    params = net.init(0) + np.random.default_rng(1).normal(0, 0.3 / 2**net.order, net.n_params)
    expected = value_and_gradients(ByHand(net), params, 3 * X)
    np.testing.assert_allclose(value_and_gradients(net, params, 3 * X), expected, atol=1e-9)
    outputs, pull = net.value_and_pullback(params.numpy(), 3 * X)
    gradient = pull(2 * outputs * [1, 2])
    np.testing.assert_allclose(gradient, expected[1 : 1 + net.n_params], atol=1e-9)
    np.testing.assert_allclose(net(params.numpy(), 3 * X), outputs, atol=1e-10)


@pytest.mark.parametrize("device", [None, "default.qubit"])
@pytest.mark.parametrize("passing", ["probabilities", "qubits"])
@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_frameworks(framework, passing, device):
    net = qnn.Network([2, 3, 2], passing=passing, clip=True, device=device)
    params = net.init(0)
    expected = qml.grad(lambda p: net(p, 4 * X).sum())(params)
    if framework == "jax":
        found = jax.jit(jax.grad(lambda p: net(p, 4 * X).sum()))(jax.numpy.asarray(params))
    else:
        tensor = torch.tensor(params.numpy(), requires_grad=True)
        [found] = torch.autograd.grad(net(tensor, 4 * X).sum(), tensor)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("order", [1, 2, 4, 10])
def test_the_built_in_derivative_is_the_shift_rules(order):
    theta = np.append(np.linspace(-4, 4, 200), [0, np.pi / 4, np.pi / 2])
    neuron = Neuron(order, 1, None, None, "best", 0)
    q, derivative = neuron.activation_and_derivative(theta)
    np.testing.assert_allclose(q, qnn.activation(theta, order), atol=1e-12)
    expected = qml.grad(lambda t: qnn.activation(t, order).sum())(pnp.array(theta))
    if order <= 4:
        (zero, one), (d_zero, d_one) = neuron.measure(theta, gradient=True)
        expected = (d_one * zero - d_zero * one) / (zero + one) ** 2
    np.testing.assert_allclose(derivative, expected, atol=1e-8)


@pytest.mark.parametrize("order", [1, 3])
def test_the_compiled_activation_keeps_its_precision_in_the_tails(order):
    neuron = Neuron(order, 1, None, None, "best", 0)
    # Many periods out, an angle's own rounding leaves a tail no relative precision.
    for theta, atol in (np.geomspace(1e-8, 1.5, 50), 0), (np.linspace(-50, 50, 1001), 1e-13):
        odds = np.tan(theta) ** 2 ** (order + 1)
        np.testing.assert_allclose(neuron.activation(theta), odds / (1 + odds), 1e-13, atol)
    assert np.isnan(neuron.activation(np.array([np.nan, np.inf]))).all()
    assert 0 <= neuron.activation(np.array([1e300]))[0] <= 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_layer_is_one_batch_and_clipped_angles_are_not_shifted(dtype):
    device = qml.device("default.qubit")
    net = qnn.Network([1, 2, 1], passing="probabilities", clip=True, device=device)
    params = net.pack([([[0.1, 9.0]], [0.5, 0.0]), ([[0.3], [0.3]], [0.4])])
    with qml.Tracker(device) as tracker:
        qml.grad(lambda p: net(p, np.ones(1, dtype))[0])(params.astype(dtype))
    assert (tracker.totals["batches"], tracker.totals["executions"]) == (2, 5 + 1 + 5)


def test_shots_agree_with_exact_results():
    net = qnn.Network([2, 3, 1], passing="probabilities", clip=True)
    exact = value_and_gradients(net, net.init(0), 4 * X)
    found = value_and_gradients(net.replace(shots=10**6, seed=0), net.init(0), 4 * X)
    assert 1e-6 < np.abs(found - exact).max() < 0.05


def test_dropout_is_a_network_without_those_neurons():
    net = qnn.Network([2, 4, 1], passing="probabilities", clip=True)
    params, kept = net.init(0).numpy(), np.array([True, False, True, True])
    scale = np.concatenate([np.ones(12), 1.25 * kept, [1]])
    outputs, pull = net.value_and_pullback(params, X, ([np.tile(kept, (3, 1))], 1.25))
    expected = qml.grad(lambda p: ByHand(net)(p * scale, X).sum())
    np.testing.assert_allclose(pull(np.ones((3, 1))), expected(pnp.array(params)), atol=1e-12)
    assert outputs.sum() == pytest.approx(expected.forward)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"diff_method": "backprop"},
        {"device": "default.qubit", "coherent": True},
        {"device": "default.qubit", "coherent": True, "diff_method": "backprop"},
    ],
)
def test_qubits_clip_the_first_layer_alone(options):
    net = qnn.Network([2, 2, 1], clip=True, **options)
    params, _ = random_case(net.sizes)

    def periodic(params, x):
        (weights, bias), last = net.unpack(params)
        rest = qnn.Network([2, 2, 1], diff_method="backprop")
        theta = pnp.clip(x @ weights + bias, 0, np.pi / 2)
        return rest(rest.pack([(np.eye(2), np.zeros(2)), last]), theta)

    periodic.sizes = net.sizes
    found, expected = (value_and_gradients(each, params, 3 * X) for each in (net, periodic))
    np.testing.assert_allclose(found, expected, atol=1e-10)
    assert net.qnode(params, 3 * X[0])[1] == pytest.approx(periodic(params, 3 * X[0])[0])


def test_what_needs_one_circuit_says_so():
    net = qnn.Network([2, 2, 1], encoding="basis", passing="probabilities")
    params, row = net.init(0), [0, 1]
    for call in (
        lambda: net.qnode,
        lambda: net.counts(params, row),
        lambda: net.success_probability(params, row),
        lambda: net.agreement(params, [row], [1]),
        lambda: net.probs(params),
        lambda: net.replace(coherent=True),
    ):
        with pytest.raises(ValueError, match="needs passing='qubits'"):
            call()
    with pytest.raises(ValueError, match="nothing to clip"):
        qnn.Network([2, 1], encoding="basis", clip=True)
