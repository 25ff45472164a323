"""Teach one neuron OR by parameter-shift, with input qubits and 1,024 shots."""

import matplotlib.pyplot as plt
import numpy as np
import pennylane as qml

import qnn

inputs, labels = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 1])
device = qml.device("default.qubit", seed=1)
net = qnn.Network([2, 1], encoding="basis", device=device, shots=1024)
start = net.pack([([[0.1], [0.9]], [0.1])])


def loss(params):
    return (1 - (2 * labels - 1) * (2 * net(params, inputs)[:, 0] - 1)).sum()


params, optimiser = start, qml.AdamOptimizer(0.1, beta1=0.5)
with qml.Tracker(device) as tracker:
    for step in range(9):
        params, value = optimiser.step_and_cost(loss, params)
        print(f"step {step}: loss {value:.3f}")
    outputs = net(params, inputs)[:, 0]
print("outputs", outputs.round(3), "after", tracker.totals["executions"], "circuits")

figure, ax = plt.subplots(figsize=(5.5, 5), layout="constrained")
x1 = np.array([-0.5, 1.5])
for name, (w1, w2, b), style in (("before", start, "--"), ("after", params, "-")):
    ax.plot(x1, (np.pi / 4 - b - w1 * x1) / w2, style, color="black", label=name)
for label, marker, colour in ((0, "o", "#0072B2"), (1, "s", "#D55E00")):
    ax.plot(*inputs[labels == label].T, marker, color=colour, ms=11, label=f"label {label}")
ax.set(xlabel="x₁", ylabel="x₂", xlim=x1, ylim=x1, title="The line w·x + b = π/4")
ax.legend(loc="lower left")
figure.savefig("or_neuron.png")
