"""Each test fails if a framework changes the private names that `internals` reads."""

import autograd
import jax
import numpy as np

from qnn.simulator.general.internals import Tracing, tracing
from tests.frameworks import torch


def seen_by(transform, x):
    seen = []
    transform(lambda x: (seen.append(tracing(x[0])), (x**3).sum())[1])(x)
    return seen[0]


def test_autograds_box_holds_its_value():
    assert seen_by(autograd.grad, np.ones(2)) == Tracing(order=1)
    assert seen_by(autograd.hessian, np.ones(2)) == Tracing(order=2)


def test_jax_tracers_hold_their_primal_and_their_batch():
    x, rows = jax.numpy.ones(2), jax.numpy.ones((5, 2))
    assert seen_by(jax.grad, x) == Tracing(order=1)
    assert seen_by(jax.jacfwd, x) == Tracing(order=1, forward=True)
    assert seen_by(jax.hessian, x).order == 2
    assert seen_by(jax.jit, x) == Tracing(compiled=True)
    assert seen_by(jax.vmap, rows) == Tracing(rows=5)
    assert seen_by(lambda f: jax.jit(jax.vmap(jax.grad(f))), rows) == Tracing(1, 5, True)


def test_torch_wrappers_show_their_batch():
    x, rows = torch.ones(2), torch.ones(5, 2)
    assert seen_by(lambda f: f, x.clone().requires_grad_()) == Tracing(order=1)
    assert seen_by(lambda f: torch.vmap(torch.func.grad(f)), rows) == Tracing(order=1, rows=5)
    assert seen_by(torch.func.hessian, x).order == 2
