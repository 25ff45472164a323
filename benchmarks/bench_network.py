"""Networks of RUS neurons: gradients beside stock PennyLane, and circuits beside Powell."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import torch
from pennylane import numpy as pnp
from scipy.optimize import minimize
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

import qnn
from benchmarks import stock_neuron
from benchmarks.harness import Figure, in_turns, once, race
from examples import born_machine
from examples.xor_and_parity import learn_parity


def autograd_step(function, params, x):
    gradient = qml.grad(lambda p: function(p, x).sum())
    return lambda: (gradient(params), gradient.forward)


def jax_step(function, params, x):
    compiled = jax.jit(jax.value_and_grad(lambda p, rows: function(p, rows).sum()))
    params, x = jnp.asarray(params), jnp.asarray(x)
    return lambda: jax.block_until_ready(compiled(params, x))[::-1]


def torch_step(function, params, x):
    params, x = torch.tensor(np.asarray(params), requires_grad=True), torch.tensor(x)

    def step():
        total = function(params, x).sum()
        return torch.autograd.grad(total, params)[0].numpy(), total.item()

    return step


def of_flat_params(net, function):
    return lambda params, x: function(net.unpack(params), x)


def gradients(quick):
    budget = 0.05 if quick else 1.5
    for width, rows, goal in [(2, 8, None)] if quick else [(4, 256, 100), (2, 4, 2), (5, 1000, 2)]:
        net = qnn.Network([4, width, 1])
        params, x = net.init(0), np.random.default_rng(0).normal(size=(rows, 4))
        case = f"4-{width}-1, {rows:,} rows, value and gradient"
        stock = of_flat_params(net, stock_neuron.network(width))
        by_hand = of_flat_params(net, stock_neuron.neuron_by_neuron(width))
        works = [autograd_step(net, params, x)]
        works += [jax_step(each, params, x) for each in (net, stock, by_hand)]
        ours, ours_jitted, jitted, jitted_by_hand = in_turns(works, budget)
        peer = "default.qubit, jax.jit"
        yield race(case, ours, peer, jitted, goal=goal)
        yield race(case, ours, f"{peer}, neuron by neuron", jitted_by_hand)
        yield race(f"{case}, jax.jit", ours_jitted, peer, jitted)
        if width == 4:
            yield race(f"{case}, torch", torch_step(net, params, x), peer, jitted)
            plain = autograd_step(stock, params, x)
            yield race(case, ours, "default.qubit, autograd", plain, goal=goal)

    cases = [([4, 4, 1], 1, 1, 256)]
    if not quick:
        cases += [([4, 4, 1], 4, 1, 256), ([8, 6, 6, 3], 2, 3, 5000), ([30, 12, 10], 1, 1, 1000)]
    for sizes, order, tries, rows in cases:
        net = qnn.Network(sizes, order, tries)
        params, x = net.init(0), np.random.default_rng(0).normal(size=(rows, sizes[0]))
        name = "-".join(map(str, sizes))
        yield race(
            f"{name}, order {order}, tries {tries}, {rows:,} rows, parameter-shift",
            autograd_step(net, params, x),
            "qnn's own backprop",
            autograd_step(net.replace(diff_method="backprop"), params, x),
            goal=0.5,
            budget=budget,
        )


def circuits_to_learn_or(seed, powell):
    """Circuits until every row is within 0.1 of its label; inf if that never happens."""
    x, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 1])
    device = qml.device("default.qubit", seed=seed)
    net = qnn.Network([2, 1], encoding="basis", device=device, shots=1024)
    params, exact = pnp.array([0.1, 0.9, 0.1]), qnn.Network([2, 1])

    def loss(p):
        return (1 - (2 * y - 1) * (2 * net(p, x)[:, 0] - 1)).sum()

    def learned(p):
        return np.abs(exact(p, x)[:, 0] - y).max() < 0.1

    def stop(p):
        if learned(p):
            raise StopIteration

    with qml.Tracker(device) as tracker:
        if powell:
            params = minimize(loss, params.numpy(), method="Powell", callback=stop).x
        else:
            optimiser = qml.AdamOptimizer(0.1, beta1=0.5)
            for _ in range(50):
                params = optimiser.step(loss, params)
                if learned(params):
                    break
    return tracker.totals["executions"] if learned(params) else math.inf


def recall_rates(probes):
    """Percent of probes recalled by single-shot RUS neurons, and by sign neurons."""
    rng = np.random.default_rng(0)
    patterns = rng.choice([-1, 1], (7, 64))
    wanted = patterns[rng.integers(7, size=probes)]
    states = wanted * np.where(rng.random(wanted.shape) < 0.2, -1, 1)
    found = qnn.Hopfield(patterns, order=8, tries=math.inf, shots=1, seed=0).recall(states)
    weights = patterns.T @ patterns - 7 * np.eye(64, dtype=int)
    for _, i in itertools.product(range(20), range(64)):
        field = np.sign(states @ weights[i])
        states[:, i] = np.where(field, field, states[:, i])
    return [100 * (each == wanted).all(1).mean() for each in (found, states)]


def born_gradient(quick):
    sizes = [2, 3] if quick else [5, 6]
    net, weights = qnn.Network(sizes, encoding="basis"), np.linspace(0, 1, 2 ** sizes[1])
    case = f"Born machine {sizes[0]}-{sizes[1]}, value and gradient"

    def stock(projected):
        circuit = stock_neuron.born_machine(*sizes, projected)
        return lambda p, weights: circuit(*net.unpack(p)[0]) * weights

    arguments = net.init(0), weights
    works = [
        autograd_step(lambda p, weights: net.probs(p) * weights, *arguments),
        jax_step(stock(projected=True), *arguments),
    ]
    ours, jitted = in_turns(works, 0.05 if quick else 1)
    plain = once(autograd_step(stock(projected=False), *arguments))
    yield race(case, ours, "QNode on default.qubit", plain, goal=None if quick else 300)
    yield race(case, ours, "default.qubit with projectors, jax.jit", jitted, goal=2)


def born_divergences():
    for name, goal in (("weight 3", 0.037), ("bars and stripes", 0.115)):
        case = f"Born machine, KL divergence from {name}"
        yield Figure(
            f"{case}, order 2", born_machine.learn(*born_machine.targets[name])[2], at_most=goal
        )
        yield Figure(f"{case}, order 1", born_machine.learn(*born_machine.targets[name], 1, 10)[2])


def iris_on_gates():
    train, test, labels, truth = train_test_split(*load_iris(return_X_y=True), random_state=0)
    exact, gates, sampled = (
        qnn.RUSClassifier(random_state=0, **options)
        for options in ({}, {"device": "default.qubit"}, {"device": "default.qubit", "shots": 1024})
    )
    case = "Fit iris on default.qubit"
    yield Figure(case, once(lambda: gates.fit(train, labels)).median, "s", at_most=60)
    gap = np.abs(np.subtract(gates.loss_curve_, exact.fit(train, labels).loss_curve_)).max()
    yield Figure(f"{case}, greatest difference from the built-in losses", gap, at_most=1e-6)
    yield Figure(f"{case}, 1,024 shots", once(lambda: sampled.fit(train, labels)).median, "s")
    yield Figure(f"{case}, 1,024 shots, held out", sampled.score(test, truth), at_least=0.9)


def run(quick):
    with jax.enable_x64():
        yield from gradients(quick)
        yield from born_gradient(quick)
    seeds = range(1 if quick else 10)
    ours, powell = ([circuits_to_learn_or(seed, each) for seed in seeds] for each in (False, True))
    case = "Circuits to learn OR at 1,024 shots"
    yield Figure(
        f"{case}, median of 10", np.median(ours), "", "Powell", np.median(powell), at_most=200
    )
    yield Figure(f"{case}, most of 10", max(ours), "", "Powell", max(powell), at_most=200)
    for name, bits in (("XOR on 2-2-1", 2), ("8-bit parity on 8-8-1", 8)):
        solved = 100 * np.mean([learn_parity(bits, seed) == 1 for seed in seeds])
        yield Figure(f"{name}, seeds with every row right", solved, "%", at_least=90)
    rate, classical = recall_rates(20 if quick else 500)
    case = "Hopfield recall, 7 patterns of 64 bits, 20% flipped, order 8"
    yield Figure(case, rate, "%", "classical", classical, classical - 5, classical + 5)
    if not quick:
        yield from born_divergences()
        yield from iris_on_gates()
