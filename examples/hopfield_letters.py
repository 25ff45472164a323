"""Recall 3 × 3 letters from probes with a wrong pixel, on gates and with shots."""

import numpy as np

import qnn

letters = np.array([[[1, 1, 1], [0, 1, 0], [0, 1, 0]], [[1, 0, 0], [1, 0, 0], [1, 1, 1]]])
probes = letters.copy()
probes[0, 1, 2] = probes[1, 0, 1] = 1
recalled = qnn.Hopfield(letters, device="default.qubit", shots=1024, seed=0).recall(probes)

for probe, letter in zip(probes, recalled, strict=True):
    for rows in zip(probe, letter, strict=True):
        print("  ->  ".join("".join(".#"[bit] for bit in row) for row in rows))
    print()
