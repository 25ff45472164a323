"""θ → P(success, output), the one function that networks, layers and memories stand on."""

from typing import Any

import autograd
import numpy as np
import pennylane as qml

from qnn._configurable import Configurable
from qnn.devices.kinds import PortableDeviceMixin
from qnn.devices.measured import measured
from qnn.rus.spec import NeuronSpec
from qnn.rus.tasks import Activations, LogPairs, Pairs

# Added before a logarithm. An outcome that no shot showed may still have a derivative, so with
# shots its weight must not underflow, even in single precision.
LEAST_PROBABILITY, LEAST_FREQUENCY = 1e-300, 1e-20


class Neuron(NeuronSpec):
    """A neuron's probabilities at any angles, from its executor."""

    def measure(self, theta: np.ndarray, gradient: bool) -> np.ndarray:
        """The pairs and, if asked, their derivatives: shape (1 or 2, 2, angles), from one job."""
        return self.executor.run([Pairs(self, theta, gradient)])[0]

    def log_pair(self, theta: Any) -> Any:
        """log P(success, output = 0 and 1) on a new last axis, differentiable in any framework."""
        if self.diff_method == "backprop":
            return self.executor.run([LogPairs(self, theta)], diff_method="backprop")[0]
        return measured(self._log_table, theta[..., None], 2)

    def _log_table(self, settings: np.ndarray, gradient: bool) -> np.ndarray:
        """Logarithms and their derivatives, taken here as the caller's floats may be narrower."""
        table = self.measure(settings[:, 0].copy(), gradient)
        pairs = np.abs(table[0]) + (LEAST_FREQUENCY if self.shots else LEAST_PROBABILITY)
        table[0], table[1:] = np.log(pairs), table[1:] / pairs
        return table.T

    def activation(self, theta: Any) -> Any:
        """P(output = 1 | success) as this device finds it, differentiable in any framework."""
        if type(theta) is np.ndarray:
            # Plain numbers have no gradient to follow.
            task = Activations(self, theta.astype(float, copy=False).ravel(), False)
            return (
                self.executor.run([task])[0][0].reshape(theta.shape).astype(theta.dtype, copy=False)
            )
        if self.diff_method == "backprop":
            logs = self.log_pair(theta)
            return qml.math.exp(logs[..., 1] - qml.math.logaddexp(logs[..., 0], logs[..., 1]))
        return measured(self._activation_table, theta[..., None], 1)[..., 0]

    def _activation_table(self, settings: np.ndarray, gradient: bool) -> np.ndarray:
        both = self.executor.run([Activations(self, settings[:, 0], gradient)])[0]
        return np.stack(both if gradient else both[:1], axis=-1)[:, None]

    def activation_and_derivative(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`activation` and its derivative at each of NumPy's angles, from one job."""
        if self.diff_method == "backprop" and not self.by_formula:
            pullback, q = autograd.make_vjp(self.activation)(theta)
            return q, pullback(np.ones_like(q))
        q, derivative = self.executor.run([Activations(self, theta.ravel(), True)])[0]
        return q.reshape(theta.shape), derivative.reshape(theta.shape)


class NeuronModel(PortableDeviceMixin, Configurable):
    """A model that is made of one kind of neuron, and takes a `device`."""

    neuron: Neuron
