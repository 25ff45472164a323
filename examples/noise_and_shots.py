"""How accuracy holds up with few shots and with noisy gates, at orders 1 and 2.

Each classifier is trained once on the exact simulator, and then moved to a noisy device. Noise
draws every output toward one half, so that more shots are needed to tell the classes apart.
"""

import matplotlib.pyplot as plt
import numpy as np
import pennylane as qml
from sklearn.datasets import make_moons

import qnn

SHOTS, FIXED_STRENGTH = [128, 256, 512, 1024, 2048], 0.4
STRENGTHS, FIXED_SHOTS = [0, 0.1, 0.2, 0.3, 0.4, 0.5], 256
REPEATS = 4
X, y = make_moons(200, noise=0.15, random_state=0)
X_test, y_test = make_moons(60, noise=0.15, random_state=1)


def noisy_device(strength):
    """Depolarises each wire of each gate."""

    def depolarise(gate, **_):
        for wire in gate.wires:
            qml.DepolarizingChannel(strength, wire)

    every_gate = qml.BooleanFn(lambda gate: isinstance(gate, qml.operation.Operation))
    model = qml.NoiseModel({every_gate: depolarise})
    return qml.add_noise(qml.device("default.mixed", seed=0), model)


def accuracy(model, shots, strength):
    model.set_params(device=noisy_device(strength), shots=shots)
    return np.mean([model.score(X_test, y_test) for _ in range(REPEATS)])


figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
by_shots, by_noise = {}, {}
for order, style in [(1, "o-"), (2, "s--")]:
    model = qnn.RUSClassifier((8,), order=order, random_state=0).fit(X, y)
    by_shots[order] = [accuracy(model, shots, FIXED_STRENGTH) for shots in SHOTS]
    by_noise[order] = [accuracy(model, FIXED_SHOTS, strength) for strength in STRENGTHS]
    left.plot(SHOTS, by_shots[order], style, label=f"order {order}")
    right.plot(STRENGTHS, by_noise[order], style)
    print(f"order {order}, by shots: {np.round(by_shots[order], 2)}")
    print(f"order {order}, by noise: {np.round(by_noise[order], 2)}")

left.set(xscale="log", xlabel="shots a circuit", ylabel="held-out accuracy")
left.set_xticks(SHOTS, SHOTS)
left.minorticks_off()
left.set_title(f"Depolarising probability {FIXED_STRENGTH}")
right.set(xlabel="depolarising probability after each gate", title=f"{FIXED_SHOTS} shots")
left.legend()
figure.savefig("noise_and_shots.png", dpi=150)
