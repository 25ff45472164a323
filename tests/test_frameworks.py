"""One function with a known pullback, through each framework's bridge and its transforms."""

import autograd
import jax
import numpy as np
import pennylane as qml
import pytest
import torch

from qnn import _frameworks
from qnn.devices.measured import measured

X = np.array([0.3, -0.7, 1.1])
ROWS = np.stack([X, 2 * X])


class Sines(_frameworks.Function):
    """sin(Wx), with as many results as W has rows."""

    def __init__(self, n_results):
        self.shape = (n_results,)
        self.weights = np.cos(np.arange(3.0 * n_results)).reshape(-1, 3)

    def value(self, x):
        return np.sin(self.weights @ x)

    def value_and_pullback(self, x):
        return self.value(x), lambda cotangent: cotangent @ self.expected_jacobian(x)

    def expected_jacobian(self, x):
        return np.cos(self.weights @ x)[:, None] * self.weights

    def __call__(self, x):
        return _frameworks.call(self, x)


class SinesWithReference(Sines):
    def reference(self, x):
        return qml.math.sin((qml.math.convert_like(self.weights, x) * x).sum(-1))


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


JACOBIANS = {
    "autograd": lambda f, x: autograd.jacobian(f)(x),
    "torch": lambda f, x: torch.autograd.functional.jacobian(f, torch.tensor(x)),
    "torch, vectorized": lambda f, x: torch.autograd.functional.jacobian(
        f, torch.tensor(x), vectorize=True
    ),
    "torch.func": lambda f, x: torch.func.jacrev(f)(torch.tensor(x)),
    "jax": lambda f, x: jax.jacrev(f)(jax.numpy.array(x)),
    "jax.jit": lambda f, x: jax.jit(jax.jacrev(f))(x),
}
HESSIANS = {
    "autograd": lambda f: autograd.hessian(f)(X),
    "torch": lambda f: torch.autograd.functional.hessian(f, torch.tensor(X)),
    "torch, vectorized": lambda f: torch.autograd.functional.hessian(
        f, torch.tensor(X), vectorize=True
    ),
    "jax": lambda f: jax.jacrev(jax.grad(f))(jax.numpy.array(X)),
}
MAPPED_GRADIENTS = {
    "torch, gradient inside": lambda f: torch.vmap(torch.func.grad(f))(torch.tensor(ROWS)),
    "torch, gradient outside": lambda f: torch.func.grad(lambda x: torch.vmap(f)(x).sum())(
        torch.tensor(ROWS)
    ),
    "jax": lambda f: jax.vmap(jax.grad(f))(ROWS),
}


@pytest.mark.parametrize("n_results", [2, 20])
@pytest.mark.parametrize("framework", JACOBIANS)
def test_jacobian(framework, n_results):
    function = Sines(n_results)
    np.testing.assert_allclose(JACOBIANS[framework](function, X), function.expected_jacobian(X))


@pytest.mark.parametrize("n_results", [2, 20])
@pytest.mark.parametrize("framework", HESSIANS)
def test_second_derivatives_come_from_the_reference_or_are_refused(framework, n_results):
    function = SinesWithReference(n_results)
    expected = -(function.weights.T * function.value(X)) @ function.weights
    np.testing.assert_allclose(HESSIANS[framework](lambda x: function(x).sum()), expected)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        HESSIANS[framework](lambda x: Sines(n_results)(x).sum())


@pytest.mark.parametrize("outer", [lambda f: f, jax.jit], ids=["eager", "compiled"])
def test_jax_forward_mode_of_a_compiled_function_with_many_results(outer):
    function = SinesWithReference(20)
    found = outer(jax.jacfwd(jax.jit(function)))(X)
    np.testing.assert_allclose(found, function.expected_jacobian(X))
    expected = -(function.weights.T * function.value(X)) @ function.weights
    np.testing.assert_allclose(outer(jax.hessian(jax.jit(function)))(X).sum(0), expected)


@pytest.mark.parametrize("n_results", [2, 20])
@pytest.mark.parametrize("how", MAPPED_GRADIENTS)
def test_mapped_gradients(how, n_results):
    function = Sines(n_results)
    expected = [function.expected_jacobian(row).sum(0) for row in ROWS]
    np.testing.assert_allclose(MAPPED_GRADIENTS[how](lambda x: function(x).sum()), expected)


@pytest.mark.parametrize("how", MAPPED_GRADIENTS)
def test_mapping_over_a_device_is_one_job(how):
    jobs = []

    def measure(settings, gradient):
        jobs.append(len(settings))
        return np.stack([np.sin(settings), np.cos(settings)][: 1 + gradient], axis=-1)

    found = MAPPED_GRADIENTS[how](lambda x: measured(measure, x[:, None], 1).sum())
    np.testing.assert_allclose(found, np.cos(ROWS))
    assert jobs == [ROWS.size]


def test_an_array_changed_after_the_value_does_not_change_the_gradient():
    function, x = Sines(2), X.copy()
    pullback, _ = autograd.make_vjp(function)(x)
    x[:] = 0
    np.testing.assert_allclose(pullback(np.ones(2)), function.expected_jacobian(X).sum(0))


def test_a_torch_hessian_does_not_pull_back_for_every_parameter():
    function, pulled = SinesWithReference(1), []
    value, pullback = function.value_and_pullback(X)
    function.value_and_pullback = lambda _: (value, lambda c: (pulled.append(c), pullback(c))[1])
    found = HESSIANS["torch"](lambda x: function(x).sum() ** 2)
    expected = autograd.hessian(lambda x: function.reference(x).sum() ** 2)(X)
    np.testing.assert_allclose(found, expected)
    # One for the gradient, one for the first row, and one for the Jacobian that serves the rest.
    assert len(pulled) == 3


def test_torch_takes_a_third_derivative():
    function, x = SinesWithReference(2), torch.tensor(X, requires_grad=True)
    result = function(x).sum()
    for _ in range(3):
        result = torch.autograd.grad(result, x, create_graph=True)[0][0]
    expected = -np.cos(function.weights @ X) @ function.weights[:, 0] ** 3
    assert result.item() == pytest.approx(expected)
