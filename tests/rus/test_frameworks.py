"""One contract over framework × device × gradient method."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import numpy as pnp

import qnn

SIZES = [2, 1, 2]
PARAMS = np.random.default_rng(0).normal(size=7)
WAYS = {
    "built-in, shift": {},
    "built-in, backprop": {"diff_method": "backprop"},
    "gates, shift": {"device": "default.qubit"},
    "gates, backprop": {"device": "default.qubit", "diff_method": "backprop"},
    "lightning": {"device": "lightning.qubit"},
    "one circuit": {"device": "default.qubit", "coherent": True},
}
METHODS = ("parameter-shift", "backprop")
ARRAYS = {"autograd": pnp.array, "torch": lambda values: torch.tensor(values), "jax": jnp.asarray}


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def gradient(framework, function):
    """The gradient in every argument, itself differentiable."""
    if framework == "torch":
        return lambda *args: torch.autograd.grad(
            function(*(each.requires_grad_() for each in args)), args, create_graph=True
        )
    if framework == "jax":
        return lambda *args: jax.jit(jax.grad(function, tuple(range(len(args)))))(*args)
    return lambda *args: qml.grad(function, argnums=tuple(range(len(args))))(*args)


def numbers(array):
    return np.asarray(array.detach() if hasattr(array, "detach") else array)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("framework", ARRAYS)
def test_contract(framework, way):
    net, array = qnn.Network(SIZES, **WAYS[way]), ARRAYS[framework]
    reference = qnn.Network(SIZES)
    x = np.random.default_rng(1).normal(size=(2, 2))
    expected = gradient("autograd", lambda p, x: (reference(p, x) ** 2).sum())(PARAMS, x)
    for dtype, tolerance in ((np.float64, 1e-10), (np.float32, 1e-4)):
        arguments = array(PARAMS.astype(dtype)), array(x.astype(dtype))
        outputs = (jax.jit(net) if framework == "jax" else net)(*arguments)
        assert numbers(outputs).dtype == dtype
        assert framework == "autograd" or qml.math.get_interface(outputs) == framework
        found = gradient(framework, lambda p, x: (net(p, x) ** 2).sum())(*arguments)
        for ours, theirs in zip(found, expected, strict=True):
            assert numbers(ours).dtype == dtype
            np.testing.assert_allclose(numbers(ours), theirs, atol=tolerance)


@pytest.mark.parametrize("way", ["built-in, shift", "gates, backprop", "one circuit"])
@pytest.mark.parametrize("framework", ["autograd", "torch"])
@pytest.mark.parametrize("shape", [(2,), (1, 2), (2, 2), (3, 4, 2), (0, 2)])
def test_batches_equal_a_loop_over_rows(framework, way, shape):
    x = np.random.default_rng(2).normal(size=shape)
    found = qnn.Network(SIZES, **WAYS[way])(ARRAYS[framework](PARAMS), x)
    rows = [qnn.Network(SIZES)(PARAMS, row) for row in x.reshape(-1, 2)]
    assert found.shape == shape
    np.testing.assert_allclose(numbers(found), np.reshape(rows, shape), atol=1e-10)


@pytest.mark.parametrize("way", ["built-in, shift", "built-in, backprop", "one circuit"])
@pytest.mark.parametrize("framework", ARRAYS)
def test_second_derivatives_are_right_or_refused(framework, way):
    net, x = qnn.Network(SIZES, **WAYS[way]), np.array([0.3, -0.6])
    first = gradient(framework, lambda p: net(p, x)[0])
    second = gradient(framework, lambda p: first(p)[0][1])
    if "backprop" not in way:
        with pytest.raises(NotImplementedError, match="second derivatives"):
            second(ARRAYS[framework](PARAMS))
        return
    derivative, step = qml.grad(lambda p: qnn.Network(SIZES)(p, x)[0]), 1e-6 * np.eye(7)[1]
    expected = (derivative(pnp.array(PARAMS + step)) - derivative(pnp.array(PARAMS - step))) / 2e-6
    np.testing.assert_allclose(numbers(second(ARRAYS[framework](PARAMS))[0]), expected, atol=1e-7)


@pytest.mark.parametrize(
    "way", ["built-in, shift", "built-in, backprop", "gates, shift", "one circuit"]
)
def test_jax_jit_and_vmap(way):
    net, x = qnn.Network(SIZES, **WAYS[way]), np.random.default_rng(3).normal(size=(3, 2))
    per_row = jax.jit(jax.vmap(jax.grad(lambda p, row: net(p, row)[1]), in_axes=(None, 0)))
    expected = qml.jacobian(lambda p: qnn.Network(SIZES)(p, x)[:, 1])(pnp.array(PARAMS))
    np.testing.assert_allclose(per_row(jnp.asarray(PARAMS), x), expected, atol=1e-10)


@pytest.mark.parametrize("framework", ARRAYS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_finite_at_the_ends_and_at_every_order(framework, dtype):
    theta = np.array([0, np.pi / 4, np.pi / 2, np.pi, 0.7], dtype=dtype)
    for order in (1, 4, 10):
        values = numbers(qnn.activation(ARRAYS[framework](theta), order))
        [derivatives] = gradient(framework, lambda t, k=order: qnn.activation(t, k).sum())(
            ARRAYS[framework](theta)
        )
        np.testing.assert_allclose(values[:4], [0, 0.5, 1, 0], atol=1e-4)
        np.testing.assert_allclose(
            numbers(derivatives)[:4], [0, 2**order, 0, 0], rtol=1e-4, atol=1e-5
        )
        assert values.dtype == dtype
    for order, method in [*itertools.product((1, 4), METHODS), (10, "backprop")]:
        net, x = qnn.Network([1, 1, 1], order, diff_method=method), theta[:, None]
        params = ARRAYS[framework](np.array([1, 0, np.pi / 4, np.pi / 4], dtype=dtype))
        [found] = gradient(framework, lambda p, net=net, x=x: net(p, x).sum())(params)
        assert np.isfinite(numbers(found)).all()
        np.testing.assert_allclose(
            numbers((jax.jit(net) if framework == "jax" else net)(params, x))[2], 1, atol=1e-4
        )


def test_eager_jax_keeps_the_type_of_errors():
    net = qnn.Network([1, 1], order=3, shots=1)
    with pytest.raises(qnn.NoSurvivorsError):
        jax.grad(lambda p: net(p, [0.0])[0])(jnp.array([0, np.pi / 4]))


@pytest.mark.parametrize("method", METHODS)
def test_a_rare_hidden_bit_in_torchs_single_precision(method):
    net, params = qnn.Network([1, 1, 4], 4, diff_method=method), [0, 0.25] + [np.pi / 4] * 8
    np.testing.assert_allclose(net(torch.tensor(params), [0.0]), net(params, [0.0]), atol=1e-4)


def over_every_state(net, params, x):
    """Outputs and log P(success), one hidden state at a time, from (cos^2N θ, sin^2N θ)."""
    (w1, b1), (w2, b2) = net.unpack(params)
    bits = torch.tensor(list(itertools.product((0, 1), repeat=len(b1)))).double()
    first, second = (
        2 ** (net.order + 1) * torch.stack([theta.cos(), theta.sin()]).abs().log()
        for theta in (x @ w1 + b1, bits @ w2 + b2)
    )
    joint = first[0] @ (1 - bits.T) + first[1] @ bits.T + second.logsumexp(0).sum(1)
    return joint.softmax(1) @ second.softmax(0)[1], joint.logsumexp(1)


@pytest.mark.parametrize(("order", "outputs"), [(1, 2), (1, 70), (3, 7), (4, 3), (4, 40), (7, 2)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 2e-3)])
def test_a_wide_layer_equals_torchs_sum_over_its_states(order, outputs, dtype, tolerance):
    net, rng = qnn.Network([2, 9, outputs], order, diff_method="best"), np.random.default_rng(order)
    params, x = (
        torch.tensor(rng.normal(size=each)).to(getattr(torch, dtype))
        for each in (net.n_params, (6, 2))
    )
    exact = params.double().clone().requires_grad_()
    expected, log_success = over_every_state(net, exact, x.double())
    [derivatives] = torch.autograd.grad(expected.sum(), exact)
    for method in METHODS[order > 4 :]:
        found = net.replace(diff_method=method)(params.requires_grad_(), x)
        np.testing.assert_allclose(numbers(found), numbers(expected), atol=tolerance)
        [ours] = torch.autograd.grad(found.sum(), params)
        np.testing.assert_allclose(
            ours, derivatives, atol=tolerance * max(1, derivatives.abs().max())
        )
    success = net.success_probability(exact, x.double())
    np.testing.assert_allclose(numbers(success), numbers(log_success.exp()), rtol=1e-9)


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_a_jax_key_starts_a_network(make_key):
    net = qnn.Network([3, 3, 3])
    first, again, other = (
        net.init(make_key(0)),
        jax.jit(net.init)(make_key(0)),
        net.init(make_key(1)),
    )
    assert isinstance(first, jax.Array) and len(np.unique(first[:9] / first[12:21])) == 9
    np.testing.assert_allclose(first, again, atol=1e-12)
    assert not np.allclose(first, other)
