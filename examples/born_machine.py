"""Born machines: networks with inputs in |+⟩ learn a distribution of bit strings, and sample it."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pennylane as qml
from scipy.optimize import minimize

import qnn


def every_string(width):
    return np.array(list(itertools.product((0, 1), repeat=width)))


def learn(sizes, data, order=2, restarts=2):
    """A network, its parameters, and its KL divergence from the uniform distribution on `data`."""
    net, rng = qnn.Network(sizes, order, encoding="basis", seed=0), np.random.default_rng(0)
    gradient = qml.grad(lambda p: -np.log(len(data)) - net.log_prob(p, data).mean(), argnums=0)

    def divergence(params):
        derivatives = gradient(params)
        return gradient.forward, derivatives

    starts = [net.init(rng).numpy() for _ in range(restarts)]
    runs = [minimize(divergence, start, jac=True, method="L-BFGS-B", tol=1e-6) for start in starts]
    best = min(runs, key=lambda run: run.fun)
    return net, best.x, best.fun


weight_3 = every_string(6)[every_string(6).sum(1) == 3]
bars = np.repeat(every_string(3), 3, axis=1).reshape(-1, 3, 3)
bars_and_stripes = np.unique([*bars, *bars.transpose(0, 2, 1)], axis=0).reshape(-1, 9)

targets = {"weight 3": ([5, 6], weight_3), "bars and stripes": ([6, 9], bars_and_stripes)}

if __name__ == "__main__":
    figure, axes = plt.subplots(4, 14, figsize=(10, 3.4), subplot_kw={"xticks": [], "yticks": []})
    divergences, valid_shares = {}, {}
    for (name, (sizes, data)), rows in zip(targets.items(), axes.reshape(2, 2, -1), strict=True):
        net, params, divergences[name] = learn(sizes, data)
        samples = net.sample(params, 1000)
        valid_shares[name] = (samples[:, None] == data).all(2).any(1).mean()
        success = net.success_probability(params, every_string(sizes[0])).mean()
        print(f"{name}: KL divergence {divergences[name]:.4f}; {success:.2g} of shots succeed")
        uniform = len(data) / 2 ** sizes[-1]
        print(f"  In the data: {valid_shares[name]:.1%} of samples, {uniform:.1%} of uniform ones")
        for row, strings, label in zip(rows, (data, samples), ("data", "samples"), strict=True):
            row[0].set_ylabel(f"{name}\n{label}", rotation=0, ha="right", va="center")
            for ax, bits in zip(row, strings, strict=False):
                ax.imshow(bits.reshape(-1, 3), cmap="Greys", vmin=0, vmax=1)
    figure.savefig("born_machine.png", bbox_inches="tight")
