"""The matrices of mixers that turn pairs of levels, for variables with few levels."""

import math

import numpy as np

from qnn.simulator.kernels.simd import vectorised


@vectorised
def fill_mixers(
    out: np.ndarray, variables: np.ndarray, turns: np.ndarray, angles: np.ndarray, generators: bool
) -> None:
    """Each layer's matrices U, or their generators i·(dU/dβ)·U†, into zeros.

    Each row of `turns` is a variable and two of its levels. `variables` is the layout's.
    """
    for layer in range(len(out)):
        cos, sin = math.cos(angles[layer, 1]), -1j * math.sin(angles[layer, 1])
        for variable in range(0 if generators else len(variables)):
            for level in range(variables[variable, 0]):
                out[layer, variables[variable, 1] + level * (variables[variable, 0] + 1)] = 1.0
        for turn in range(len(turns)):
            size, start = variables[turns[turn, 0], 0], variables[turns[turn, 0], 1]
            a, b = turns[turn, 1], turns[turn, 2]
            # A matrix turns from the left. A generator turns from both sides, and gains the pair.
            for side in range(2 if generators else 1):
                step, across, mix = (1, size, -sin) if side else (size, 1, sin)
                for other in range(size):
                    i, j = start + a * step + other * across, start + b * step + other * across
                    x, y = out[layer, i], out[layer, j]
                    out[layer, i], out[layer, j] = cos * x + mix * y, cos * y + mix * x
            if generators:
                out[layer, start + a * size + b] += 1
                out[layer, start + b * size + a] += 1
