"""One neuron on four input qubits: its circuit, its raw shots and its activation curve."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pennylane as qml

import qnn

weights, bias = np.array([0.1, 0.4, 0.7, 0.15]), 0.1
device = qml.device("default.qubit", seed=1)
net = qnn.Network([4, 1], encoding="basis", device=device, shots=1024)
params = net.pack([(weights[:, None], [bias])])

print(qml.draw(net.qnode, max_length=160)(params, [1, 0, 1, 1]))
counts = net.counts(params, [1, 0, 1, 1])
print("flag and output:", counts)

inputs = np.array(list(itertools.product((0, 1), repeat=4)))
theta, measured = inputs @ weights + bias, net(params, inputs)[:, 0]

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
labels = [f"{'failed' if flag == '1' else 'success'}\noutput {bit}" for flag, bit in counts]
left.bar(labels, list(counts.values()), color=["#0072B2", "#0072B2", "#999999", "#999999"])
left.set(ylabel="shots", title="Input 1011")
curve = np.linspace(0, np.pi / 2, 200)
right.plot(curve, qnn.activation(curve), color="#999999", label="theory")
right.plot(theta, measured, "o", color="#0072B2", label="1,024 shots")
right.set(xlabel="θ = w·x + b", ylabel="P(output = 1 | success)", title="All 16 inputs")
right.legend()
figure.savefig("four_input_neuron.png")
