"""What a neuron asks its executor for: its circuit at many angles, and at their shifts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.tape import QuantumScript

from qnn import _checks
from qnn.devices.survivors import note_survivors
from qnn.errors import NoSurvivorsError
from qnn.rus import closed_form, readout, shift_rule
from qnn.rus.circuit import NetworkCircuit, rus_neuron
from qnn.rus.spec import NeuronSpec
from qnn.simulator import memory

# A run is refused when it is more likely than not to keep nothing.
FEWEST_SURVIVORS = 0.5
# Where clipping puts an angle, in double and in single precision.
_PEAKS = closed_form.PEAK, float(np.float32(closed_form.PEAK))


class _NeuronCircuits(readout.PostselectedCircuits):
    """The neuron with no input qubits, at each of the flat `angles`."""

    angles: Any

    def __init__(self, neuron: NeuronSpec, backprop: bool) -> None:
        super().__init__(neuron.executor, neuron.shots, backprop, [neuron.order])
        self.neuron = neuron

    def wires(self, dynamic: bool) -> int:
        neuron = self.neuron
        return NetworkCircuit((1, 1), neuron.order, neuron.tries, "angle").n_wires(dynamic)

    def gates(self, part: int | slice) -> None:
        order = self.neuron.order
        rus_neuron([], self.angles[part], [], range(order), order, int(self.neuron.tries))


class LogPairs(_NeuronCircuits):
    """log P(success, output = 0 and 1) on a new last axis, in the angles' own framework."""

    def __init__(self, neuron: NeuronSpec, theta: Any) -> None:
        super().__init__(neuron, backprop=True)
        self.theta, self.shape = theta, (1, math.prod(theta.shape))

    @cached_property
    def angles(self) -> Any:
        return self.theta.reshape(-1)

    def simulate(self, rng: np.random.Generator) -> Any:
        return closed_form.log_pair(self.theta, self.neuron.order, self.neuron.tries)

    def read(self, results: Sequence[Any], rng: np.random.Generator) -> Any:
        if not results:
            return self.simulate(rng)
        pairs = qml.math.cast_like(self.frequencies(results, rng), self.theta)
        logs = qml.math.log(qml.math.abs(pairs) + closed_form.floor(pairs))
        return logs.reshape((*self.theta.shape, 2))


class Pairs(_NeuronCircuits):
    """P(success, output = 0 and 1) and, if asked, its derivative: shape (1 or 2, 2, angles)."""

    def __init__(self, neuron: NeuronSpec, theta: np.ndarray, gradient: bool) -> None:
        super().__init__(neuron, backprop=False)
        self.theta, self.gradient = theta, gradient
        self.shifts, self.weights = neuron.rule(gradient)
        self.shape = (len(self.shifts), len(theta))

    @cached_property
    def angles(self) -> np.ndarray:
        return (self.shifts[:, None] + self.theta).ravel()

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        neuron, n_angles = self.neuron, len(self.theta)
        if self.shots is None or not n_angles:
            tangent = np.tan(self.theta)
            return self._finished(neuron.formula(tangent, self.gradient), tangent)
        self._refuse_if_hopeless()
        memory.require_bytes(self.simulation_bytes, "Drawing these shots", "Pass fewer rows.")
        exact = neuron.formula(np.tan(self.angles), gradient=False)[0].T
        pairs = readout.draw(exact, self.shots, rng)
        if neuron.tries == math.inf:
            # No shot is lost, so the value is drawn from all of them.
            unending = readout.draw(neuron.exact_pairs(self.theta), self.shots, rng)
            pairs[:n_angles] = unending * exact[:n_angles].sum(-1, keepdims=True)
        return self._by_shift_rule(pairs)

    def circuits(self) -> list[QuantumScript]:
        if len(self.theta):
            self._refuse_if_hopeless()
        return super().circuits()

    def read(self, results: Sequence[Any], rng: np.random.Generator) -> np.ndarray:
        if not results:
            return self.simulate(rng)
        return self._by_shift_rule(self.frequencies(results, rng))

    def _refuse_if_hopeless(self) -> None:
        _checks.finite("The angles w·x + b", self.theta)
        if self.shots:
            rate = self.neuron.exact_pairs(self.theta).sum(-1).min()
            if self.shots * rate < FEWEST_SURVIVORS:
                raise NoSurvivorsError.after(self.shots, rate)

    def _by_shift_rule(self, pairs: np.ndarray) -> np.ndarray:
        pairs = pairs.reshape(*self.shape, 2)
        if self.shots:
            success = pairs[0].sum(-1)
            note_survivors(success.sum(), success.size)
            empty = success <= 0
            if empty.mean() > self.neuron.empty_share:
                rate = self.neuron.exact_pairs(self.theta[empty]).sum(-1).min()
                raise NoSurvivorsError.after(self.shots, rate)
            # Success is rarest at the threshold, where both outputs are as likely. Half a shot is
            # shared between them at every shift, which makes the derivative zero.
            pairs[:, empty] = 0.25 / self.shots
        table = np.tensordot(self.weights, pairs, 1).transpose(0, 2, 1).copy()
        return self._finished(table, np.tan(self.theta))

    def _finished(self, table: np.ndarray, tangent: np.ndarray) -> np.ndarray:
        if self.gradient and self.shots is None:
            shift_rule.mend_rare_derivatives(table, tangent, self.neuron.order)
        if self.neuron.tries == math.inf:
            # Every shot succeeds in the end, so the single try's pair is normalised.
            table /= table[0].sum(0)
            table[1:] -= table[0] * table[1:].sum(1, keepdims=True)
        return table


@dataclass
class Activations:
    """P(output = 1 | success) and its derivative, at flat angles.

    The activation is flat at 0 and at π/2, where clipping puts many angles. Those are measured
    like the others, and not shifted. Nor is any angle without `gradient`; the derivative is then
    not to be used.
    """

    neuron: NeuronSpec
    theta: np.ndarray
    gradient: bool

    @cached_property
    def _parts(self) -> list[tuple[np.ndarray, Pairs]]:
        """The angles that are shifted and those that are not, each as a mask and a task."""
        shifted = (self.theta != 0) & ~np.isin(self.theta, _PEAKS) & self.gradient
        return [
            (mask, Pairs(self.neuron, self.theta[mask], gradient))
            for mask, gradient in ((shifted, self.gradient), (~shifted, False))
        ]

    @property
    def n_wires(self) -> int:
        return max(task.n_wires for _, task in self._parts)

    @property
    def simulation_bytes(self) -> int:
        return sum(task.simulation_bytes for _, task in self._parts)

    def simulate(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if self.neuron.shots is None:
            return closed_form.activation_and_derivative(self.theta, self.neuron.order)
        return self._conditioned([task.simulate(rng) for _, task in self._parts])

    def circuits(self) -> list[QuantumScript]:
        return [tape for _, task in self._parts for tape in task.circuits()]

    def read(
        self, results: Sequence[Any], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        unread = iter(results)
        return self._conditioned(
            [
                task.read(list(islice(unread, len(task.tape_contents()))), rng)
                for _, task in self._parts
            ]
        )

    def _conditioned(self, tables: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        both = np.zeros((2, 2, len(self.theta)))
        for (mask, _), table in zip(self._parts, tables, strict=True):
            both[: len(table), :, mask] = table
        # Rounding and readout mitigation can leave a probability just below zero.
        (zeros, ones), (d_zeros, d_ones) = np.maximum(both[0], 0), both[1]
        success = zeros + ones
        return ones / success, (d_ones * zeros - d_zeros * ones) / success**2
