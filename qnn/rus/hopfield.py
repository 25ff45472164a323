"""An associative memory whose updates are repeat-until-success neurons."""

from typing import Any

import numpy as np

from qnn import _checks
from qnn.rus.closed_form import THRESHOLD
from qnn.rus.neuron import Neuron, NeuronModel


class Hopfield(NeuronModel):
    """A Hopfield network with Hebbian weights, updated by RUS neurons.

    With spins s = ±1 and W = Σ ξξᵀ over the patterns (zero diagonal), neuron i takes the angle
    θ = π/4 · (1 + (Ws)ᵢ / Σⱼ|Wᵢⱼ|), which stays in [0, π/2]. Its new state is the output that
    most of its surviving shots show; with no field it keeps its state
    (Cao, Guerreschi and Aspuru-Guzik, arXiv:1711.11240).

    With `shots=None` that is the more probable output, and recall is deterministic. With
    `shots=1, tries=math.inf` each update is one run of the paper's neuron, and the order sets
    how noisy it is.

    Args:
        patterns: Shape (patterns, *shape), all 0 and 1 or all −1 and 1.
        order: The steepness of the activation.
        tries: Runs of each block before the shot is dropped.
        device: Where the neurons run, as for `Network`.
        shots: Shots a circuit.
        seed: Seeds the shots.

    Attributes:
        weights: The Hebbian matrix.

    Example:
        >>> memory = qnn.Hopfield([[1, 1, 1, 0, 0, 0], [1, 0, 1, 0, 1, 0]])
        >>> memory.recall([0, 1, 1, 0, 0, 0])
        array([1, 1, 1, 0, 0, 0])
    """

    def __init__(
        self,
        patterns: Any,
        order: int = 2,
        tries: float = 1,
        device: Any = None,
        shots: int | None = None,
        seed: _checks.Seed = None,
    ) -> None:
        self.patterns = np.array(patterns)
        if self.patterns.ndim < 2 or not self.patterns.size:
            raise ValueError(
                f"patterns must have shape (patterns, bits); got {self.patterns.shape}. "
                "Put a single pattern in a list."
            )
        spins = _spins("patterns", self.patterns).reshape(len(self.patterns), -1)
        self.weights = spins.T @ spins
        np.fill_diagonal(self.weights, 0)
        self.neuron = Neuron(order, tries, device, shots, "best", seed)
        self._arguments = {
            "patterns": self.patterns,
            "order": order,
            "tries": tries,
            "device": device,
            "shots": shots,
            "seed": seed,
        }

    def recall(self, probe: Any, max_sweeps: int = 20) -> np.ndarray:
        """Update the neurons one at a time, in turn, until none changes.

        Args:
            probe: The shape of one pattern, with any leading batch axes.
            max_sweeps: Stop after this many turns of every neuron.

        Returns:
            The final states, in the probe's shape and the patterns' symbols.
        """
        probe, shape, size = np.asarray(probe), self.patterns.shape[1:], len(self.weights)
        if probe.shape[-len(shape) :] != shape:
            raise ValueError(f"probe must have shape (*batch, *{shape}); got {probe.shape}.")
        last_turn = _checks.integer("max_sweeps", max_sweeps) * size
        spins = _spins("probe", probe).reshape(-1, size)
        largest = np.maximum(np.abs(self.weights).sum(0), 1)
        turns, active = np.zeros(len(spins), dtype=int), np.arange(len(spins))
        # Until a neuron flips nothing changes, so one job serves every turn up to the next flip.
        while len(active):
            fields = spins[active] @ self.weights
            theta = THRESHOLD * (1 + fields / largest)
            zero, one = self.neuron.measure(theta.ravel(), gradient=False)[0]
            flips = ((one - zero).reshape(theta.shape) * spins[active] < 0) & (fields != 0)
            waits = np.where(flips, (np.arange(size) - turns[active, None]) % size, last_turn)
            turns[active] += waits.min(1) + 1
            active = active[turns[active] <= last_turn]
            spins[active, (turns[active] - 1) % size] *= -1
        low = -1 if (self.patterns < 0).any() or (self.patterns.all() and (probe < 0).any()) else 0
        return np.where(spins > 0, 1, low).astype(self.patterns.dtype).reshape(probe.shape)


def _spins(name: str, values: np.ndarray) -> np.ndarray:
    if not (np.isin(values, (0, 1)).all() or np.isin(values, (-1, 1)).all()):
        raise ValueError(f"{name} must hold 0 and 1, or −1 and 1; got {np.unique(values)[:5]}.")
    return np.where(values > 0, 1.0, -1.0)
