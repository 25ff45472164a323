"""The joint distribution of a network's output bits, which makes it a Born machine.

Given the state of the layer before them, the outputs are independent. So the distribution is a
mixture of products, and nothing but its full table needs a number for each of the 2^outputs
strings (Gili, Sveistrys and Ballance, arXiv:2205.14506).
"""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pennylane as qml

from qnn import _arrays, _bits
from qnn.rus import contraction, readout
from qnn.rus.circuit import Layers
from qnn.rus.closed_form import floor
from qnn.rus.coherent import Coherent
from qnn.rus.neuron import Neuron
from qnn.simulator import memory

# With the copies that a gradient keeps.
BYTES_PER_NUMBER, BYTES_PER_SAMPLED_BIT = 48, 24
# Random numbers drawn at a time.
SAMPLE_CHUNK = 2**20
# A run for samples takes this many times the shots that it is expected to need.
SHOT_MARGIN = 1.2


@dataclass(frozen=True)
class Mixture:
    """For each row, a weighted sum over states of independent output bits.

    Attributes:
        log_weights: Shape (rows, states). Their exponentials add up to 1 in each row.
        log_bits: log P(bit = 0 and 1), of shape (rows or 1, states, outputs, 2).
    """

    log_weights: Any
    log_bits: Any

    def probs(self) -> Any:
        """Shape (rows, 2^outputs), as a product of one table for each half of the bits."""
        rows, states = self.log_weights.shape
        n_out = self.log_bits.shape[2]
        half = n_out // 2
        _require_room(rows * (2**n_out + states * 2 ** (n_out - half)), "Use log_prob or sample.")
        high = contraction.state_logs(self.log_bits[:, :, :half]) + self.log_weights[..., None]
        low = contraction.state_logs(self.log_bits[:, :, half:])
        table = qml.math.swapaxes(qml.math.exp(high), 1, 2) @ qml.math.exp(low)
        return table.reshape((rows, 2**n_out))

    def log_prob(self, bits: Any) -> Any:
        """For `bits` of shape (rows, outputs), or of any number of rows if there is only one."""
        _require_room(len(bits) * self.log_weights.shape[1], "Pass fewer rows.")
        zero, one = self.log_bits[..., 0], self.log_bits[..., 1]
        if len(one) == 1:
            given_state = bits @ one[0].T + (1 - bits) @ zero[0].T
        else:
            given_state = (bits[:, None] * one + (1 - bits[:, None]) * zero).sum(-1)
        return _log_sum(given_state + self.log_weights)

    def sample(self, shots: int, rng: np.random.Generator) -> np.ndarray:
        """Shape (rows, shots, outputs): a state is drawn, and then each bit given that state."""
        weights, ones = np.exp(self.log_weights), np.exp(self.log_bits[..., 1])
        ones = np.broadcast_to(ones, (*weights.shape, ones.shape[2]))
        samples = np.empty((len(weights), shots, ones.shape[2]), dtype=int)
        size = max(1, SAMPLE_CHUNK // ones.shape[2])
        for row, shares in enumerate(weights):
            for start in range(0, shots, size):
                part = samples[row, start : start + size]
                states = rng.choice(len(shares), len(part), p=shares)
                part[:] = rng.random(part.shape) < ones[row, states]
        return samples


def of_qubit_layers(layers: Layers, x: Any, neuron: Neuron, clip: bool, together: bool) -> Mixture:
    """The outputs given that every neuron succeeds, for each row or for all rows `together`."""
    first, *later = contraction.log_pairs(layers, x, neuron, clip)
    logs = first[None] if together else first[:, None]
    # The logarithm of the chance of each state of a layer's inputs, and of success so far.
    log_weights = _arrays.like(np.zeros(logs.shape[:2]), logs)
    for following in later:
        _require_room(math.prod(log_weights.shape) * len(following), "Use narrower layers.")
        log_weights = _log_sum(log_weights[..., None] + contraction.state_logs(logs))
        logs = following[None]
    log_success = qml.math.logaddexp(logs[..., 0], logs[..., 1])
    log_weights = log_weights + log_success.sum(-1)
    return Mixture(log_weights - _log_sum(log_weights)[:, None], logs - log_success[..., None])


def of_independent_bits(ones: Any) -> Mixture:
    """From each output's probability of 1, of shape (rows, outputs)."""
    both = qml.math.stack([1 - ones, ones], axis=-1)[:, None]
    return Mixture(0 * ones[:, :1], qml.math.log(both + floor(both)))


@dataclass(frozen=True)
class OneCircuit:
    """As `Mixture`, but read from the outcomes of the whole circuit."""

    run: Coherent
    params: Any
    x: Any

    def probs(self) -> Any:
        joint = self.run.output_joint(self.params, self.x)
        return joint / joint.sum(1)[:, None]

    def log_prob(self, bits: Any) -> Any:
        probs = self.probs()
        states = _arrays.like(_bits.table(bits.shape[1]).T, bits)
        # A mask, since bits that jax is tracing cannot be turned into NumPy's indices.
        is_state = bits @ (1 - states) + (1 - bits) @ states == 0
        found = (probs * is_state).sum(1)
        return qml.math.log(qml.math.abs(found) + floor(found))

    def sample(self, shots: int, rng: np.random.Generator) -> np.ndarray:
        """The circuit's own surviving shots, from as many runs as it takes to have enough."""
        run, least, n_out = self.run, self.run.neuron.shots, self.run.circuit.sizes[-1]
        if least is None:
            tallies = np.rint(shots * readout.draw(self.probs(), shots, rng)).astype(int)
        else:
            neuron = copy.copy(run.neuron)
            longer = Coherent(run.circuit, neuron, run.unpack, run.table)
            rate = run.refuse_if_hopeless(self.params, self.x) or 1.0
            tallies = np.zeros((len(self.x) if run.table is None else 1, 2**n_out), dtype=int)
            while (missing := shots - tallies.sum(1).min()) > 0:
                neuron.shots = max(least, math.ceil(SHOT_MARGIN * missing / rate))
                joint = np.maximum(longer.output_joint(self.params, self.x), 0)
                tallies += np.rint(neuron.shots * joint).astype(int)
        states = [
            np.searchsorted(ends, rng.choice(ends[-1], shots, replace=False), side="right")
            for ends in tallies.cumsum(1)
        ]
        return _bits.from_indices(states, n_out)


def _log_sum(logs: Any) -> Any:
    """The logarithm of the sum of exponentials along axis 1."""
    if logs.shape[1] == 1:
        return logs[:, 0]
    shares, peak = contraction.below_peak(logs)
    return qml.math.log(shares.sum(1)) + peak


def _require_room(numbers: int, remedy: str) -> None:
    memory.require_bytes(numbers * BYTES_PER_NUMBER, "The outputs' joint distribution", remedy)
