"""Sums of Pauli words that flip wires, on listed basis states and on a whole state.

A word flips the wires where it has X or Y. With its sign in its weight, it takes a basis state s to
s ⊕ flip, times −1 for each wire of its mask `words[t]` that is set in s, and times i if it has an
odd number of Ys.
"""

import math
from collections.abc import Sequence

import numpy as np

from qnn._compiled import compiled
from qnn.simulator.kernels import threads
from qnn.simulator.kernels.buffers import new_planes
from qnn.simulator.kernels.simd import count_ones, vectorised
from qnn.simulator.kernels.threads import Queue, next_chunk
from qnn.simulator.kernels.words import Placed, split

# A basis state is a mask in one integer.
MOST_WIRES = 64


@compiled
def rates(states: np.ndarray, terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ weight·sign in each state, over the terms whose controls it meets.

    A row of `terms` is a word, a mask of controls and the values that they must have.
    """
    out = np.zeros(len(states))
    for t in range(len(terms)):
        word, controls, values, weight = terms[t, 0], terms[t, 1], terms[t, 2], weights[t]
        for i in range(len(states)):
            signed = -weight if count_ones(states[i] & word) & 1 else weight
            out[i] += signed if states[i] & controls == values else 0.0
    return out


class Observables:
    """Applies sums of words to states over these variables.

    A variable with a flipped wire must have all its basis states, in order.
    """

    def __init__(self, variables: Sequence[Placed]) -> None:
        rows, kinds, along = split(variables, 1)
        kind_starts = np.cumsum([0, *map(len, along)])
        starts = np.append(0, np.diff(kind_starts)[kinds].cumsum())
        self._count = int(starts[-1])
        # How far an amplitude moves when a wire is flipped from 0 to 1.
        strides = np.zeros(MOST_WIRES, dtype=np.int64)
        for index, (basis, wires) in enumerate(variables):
            if basis.count == 2 ** len(wires):
                inner = math.prod(later.basis.count for later in variables[index + 1 :])
                strides[list(wires)] = inner << np.arange(len(wires))[::-1]
        self._rows = (
            rows.ravel(),
            starts,
            kind_starts[kinds],
            np.concatenate(along).ravel(),
            strides,
        )

    def apply(self, psi: np.ndarray, terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The planes of Σ weight·word·ψ. A row of `terms` is a flip, whether the number of Ys is
        odd, and a word. Neighbouring terms that differ only in the word are applied together.
        """
        out, chunks = new_planes(self._count), threads.chunks(self._count)
        threads.share(_apply, self._count, out, psi, chunks, terms, weights, *self._rows)
        return out


@vectorised
def _apply(
    queue: Queue,
    out: np.ndarray,
    psi: np.ndarray,
    chunks: int,
    terms: np.ndarray,
    weights: np.ndarray,
    masks: np.ndarray,
    starts: np.ndarray,
    fast_starts: np.ndarray,
    fast: np.ndarray,
    strides: np.ndarray,
) -> None:
    rows, fast_wires = len(masks), np.uint64(0)
    for mask in fast:
        fast_wires |= mask
    factors, moves = np.zeros(len(fast)), np.empty(len(fast), dtype=np.int64)
    chunk = next_chunk(queue, chunks)
    while chunk < chunks:
        for row in range(chunk * rows // chunks, (chunk + 1) * rows // chunks):
            start, along = np.uint64(starts[row]), np.uint64(fast_starts[row])
            width, slow = np.uint64(starts[row + 1] - starts[row]), masks[row]
            for j in range(width):
                out[0, start + j] = out[1, start + j] = 0.0
            for t in range(len(terms)):
                flip, odd, word, weight = terms[t, 0], terms[t, 1], terms[t, 2], weights[t]
                for j in range(width):
                    negative = count_ones((slow | fast[along + j]) & word) & 1
                    factors[j] += -weight if negative else weight
                if t + 1 < len(terms) and terms[t + 1, 0] == flip and terms[t + 1, 1] == odd:
                    continue
                for j in range(width):
                    moves[j] = start + j
                left = flip
                while left:
                    bit = left & ~(left - np.uint64(1))
                    stride, left = strides[count_ones(bit - np.uint64(1))], left ^ bit
                    for j in range(width):
                        moves[j] += -stride if (slow | fast[along + j]) & bit else stride
                # An odd number of Ys multiplies by −i, which swaps the two parts.
                real, imaginary, sign = (psi[1], psi[0], -1.0) if odd else (psi[0], psi[1], 1.0)
                if flip & fast_wires:
                    for j in range(width):
                        out[0, start + j] += factors[j] * real[np.uint64(moves[j])]
                        out[1, start + j] += sign * factors[j] * imaginary[np.uint64(moves[j])]
                else:
                    source = np.uint64(moves[0])
                    for j in range(width):
                        out[0, start + j] += factors[j] * real[source + j]
                        out[1, start + j] += sign * factors[j] * imaginary[source + j]
                for j in range(width):
                    factors[j] = 0.0
        chunk = next_chunk(queue, chunks)
