"""XOR on a 2-2-1 network, and 8-bit parity on 8-8-1."""

import itertools

import numpy as np
import pennylane as qml
from pennylane import numpy as pnp

import qnn


def learn_parity(bits, seed, steps=400):
    """Train until every row is right, and return the accuracy."""
    inputs = np.array(list(itertools.product((0, 1), repeat=bits)))
    labels = inputs.sum(1) % 2
    net = qnn.Network([bits, bits, 1], encoding="basis")

    def cross_entropy(params):
        ones = net(params, inputs)[:, 0]
        return -pnp.log(labels * ones + (1 - labels) * (1 - ones) + 1e-9).mean()

    # Parity has no gradient near small weights, so these are spread over the whole period.
    params = pnp.array(np.random.default_rng(seed).uniform(0, np.pi, net.n_params))
    optimiser = qml.AdamOptimizer(0.1)
    for _ in range(steps):
        params = optimiser.step(cross_entropy, params)
        accuracy = (net(params, inputs)[:, 0].round() == labels).mean()
        if accuracy == 1:
            break
    return float(accuracy)


if __name__ == "__main__":
    xor, parity = learn_parity(2, seed=0), learn_parity(8, seed=0)
    print(f"XOR: {xor:.0%}, 8-bit parity: {parity:.0%}")
