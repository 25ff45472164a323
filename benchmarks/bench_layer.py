"""RUSLayer, forward and backward, beside a sigmoid layer and stock PennyLane."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks import stock_neuron
from benchmarks.harness import assert_close, race
from qnn.torch import RUSLayer


def torch_step(function, layer, x):
    def step():
        layer.zero_grad()
        x.grad = None
        outputs = function(x)
        outputs.sum().backward()
        return outputs.detach().numpy(), layer.bias.grad.numpy() / len(x)

    return step


def stock_step(layer, x):
    pair = stock_neuron.pair(layer.order)

    def total(weight, bias, rows):
        found = pair(rows @ weight.T + bias)
        outputs = found[..., 1] / found.sum(-1)
        return outputs.sum(), outputs

    compiled = jax.jit(jax.grad(total, argnums=(0, 1, 2), has_aux=True))
    arguments = [jnp.asarray(each.detach().numpy()) for each in (layer.weight, layer.bias, x)]

    def step():
        (_, bias, _), outputs = jax.block_until_ready(compiled(*arguments))
        return np.asarray(outputs), np.asarray(bias) / len(x)

    return step


def run(quick):
    torch.manual_seed(0)
    budget = 0.05 if quick else 1.5
    for batch, n_in, n_out in [(32, 8, 4)] if quick else [(1024, 64, 32), (32, 8, 4)]:
        x, large = torch.randn(batch, n_in, requires_grad=True), batch > 32
        linear = torch.nn.Linear(n_in, n_out)
        for order in [1] if quick else [1, 2, 3]:
            layer = RUSLayer.from_linear(linear, order)
            case = f"batch {batch:,}, {n_in} → {n_out}, order {order}"
            ours = torch_step(layer, layer, x)
            yield race(
                case,
                ours,
                "nn.Linear and sigmoid",
                torch_step(torch.nn.Sequential(linear, torch.nn.Sigmoid()), linear, x),
                goal=1 / 2.5 if large else None,
                agree=lambda rus, sigmoid: assert_close(rus[0], sigmoid[0], 0.03),
                budget=budget,
            )
            if order < 3:
                yield race(
                    case,
                    ours,
                    "default.qubit, jax.jit",
                    stock_step(layer, x),
                    goal={1: 5, 2: 50}[order] if large else None,
                    agree=partial(assert_close, tolerance=1e-4),
                    budget=budget,
                )
