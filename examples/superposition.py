"""Train on a whole truth table in superposition, then try each input alone."""

import itertools

import numpy as np
import pennylane as qml
from pennylane import numpy as pnp

import qnn

inputs = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def learn(sizes, labels, inputs=inputs, device=None, restarts=30):
    """Maximise the agreement of output and label, and return each input's own output."""
    net, rng = qnn.Network(sizes, encoding="basis", device=device), np.random.default_rng(0)
    best, lowest = None, np.inf
    for _ in range(restarts):
        # A single neuron needs the activation's whole period for XOR.
        params = net.init(rng) if len(sizes) > 2 else pnp.array(rng.uniform(0, np.pi, net.n_params))
        optimiser = qml.AdamOptimizer(0.1)
        for _ in range(80):
            params, loss = optimiser.step_and_cost(
                lambda params: 1 - net.agreement(params, inputs, labels, equal_rows=True).mean(),
                params,
            )
        if loss < lowest:
            best, lowest = params, loss
        if lowest < 0.05:
            break
    return tuple(int(bit) for bit in net(best, inputs).round().ravel())


learned = {labels: learn([2, 1], labels) for labels in itertools.product((0, 1), repeat=4)}
print(sum(labels == found for labels, found in learned.items()), "of 16 functions on one neuron")
xor = learn([2, 2, 1], (0, 1, 1, 0), device="default.qubit")
print("XOR on 2-2-1:", xor)
one_hot = np.eye(4)
decoded = np.reshape(learn([4, 2, 4], one_hot, inputs=one_hot), (4, 4))
print("Rows right in a 4-2-4 autoencoder:", (decoded == one_hot).all(1).sum())
