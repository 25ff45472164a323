"""θ → P(success, output), the one function that networks, layers and memories stand on."""

import math
from typing import Any

import numpy as np
import pennylane as qml

from qnn import _checks
from qnn.devices.executor import executor_for
from qnn.devices.measured import measured
from qnn.devices.survivors import note_survivors
from qnn.errors import NoSurvivorsError
from qnn.rus import closed_form, readout, shift_rule
from qnn.rus.circuit import NetworkCircuit, rus_neuron

DIFF_METHODS = ("parameter-shift", "backprop", "best")
# A run is refused when it is more likely than not to keep nothing.
FEWEST_SURVIVORS = 0.5


class Neuron:
    """A kind of neuron, where it runs and how it is differentiated."""

    def __init__(
        self, order: int, tries: float, device: Any, shots: int | None, diff_method: str, seed: Any
    ) -> None:
        self.order = closed_form.checked_order(order)
        self.tries = math.inf if tries == math.inf else _checks.integer("tries", tries)
        self.executor = executor_for(device, seed)
        if self.tries == math.inf and not self.executor.builtin:
            raise ValueError(
                "tries=math.inf runs only on the built-in simulator. Give a whole number of "
                "tries, or device=None."
            )
        self.shots = self.executor.shots(shots)
        # The share of a job's angles that may keep no shot, and count as 1/2.
        self.empty_share = 0.0
        self.exact_formula = self.executor.builtin and self.shots is None
        self.frequencies = shift_rule.frequencies(self.order, self.tries)
        self.diff_method = _checks.choice("diff_method", diff_method, DIFF_METHODS)
        if diff_method == "best":
            self.diff_method = "backprop" if self.exact_formula else "parameter-shift"
        elif diff_method == "parameter-shift":
            self.require_shift_rule()
        elif not (self.exact_formula or (self.shots is None and self.executor.backpropagates)):
            raise ValueError(
                "diff_method='backprop' needs shots=None and a simulator that can be "
                "differentiated: the built-in one, default.qubit or default.mixed."
            )

    @property
    def least_log_success(self) -> float:
        """About the lowest that `log_pair` can put success, at any angle."""
        if self.tries == math.inf:
            return 0.0
        return -math.log(2 * self.shots) if self.shots else (1 - 2**self.order) * math.log(2)

    def require_shift_rule(self) -> None:
        remedy = "Lower it, or use diff_method='backprop' on a simulator."
        if self.order > shift_rule.MAX_SHIFT_ORDER:
            raise ValueError(
                f"Parameter-shift needs order at most {shift_rule.MAX_SHIFT_ORDER}, above which "
                f"its sum loses precision; got order={self.order}. {remedy}"
            )
        if self.frequencies > shift_rule.MAX_FREQUENCIES:
            raise ValueError(
                f"Parameter-shift needs (2·tries)^order at most {shift_rule.MAX_FREQUENCIES}; "
                f"got {self.frequencies}. {remedy}"
            )

    def rule(self, gradient: bool) -> tuple[np.ndarray, np.ndarray]:
        if gradient:
            self.require_shift_rule()
        return shift_rule.rule(self.frequencies if gradient else 0)

    def exact_pairs(self, theta: np.ndarray) -> np.ndarray:
        """P(success, output = 0 and 1) by formula, on a new last axis."""
        pairs = self._formula(np.tan(theta.ravel()), *self.rule(False))[0].T
        pairs = pairs.reshape(*theta.shape, 2)
        return pairs / pairs.sum(-1, keepdims=True) if self.tries == math.inf else pairs

    def _formula(self, tangent: np.ndarray, shifts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        tries = 1 if self.tries == math.inf else int(self.tries)
        return shift_rule.weighted_pairs(tangent, shifts, weights, self.order, tries)

    def measure(self, theta: np.ndarray, gradient: bool) -> np.ndarray:
        """The pairs and, if asked, their slopes: shape (1 or 2, 2, angles), from one job."""
        shifts, weights = self.rule(gradient)
        if self.exact_formula or not len(theta):
            table = self._formula(tangent := np.tan(theta), shifts, weights)
        else:
            _checks.finite("The angles w·x + b", theta)
            tangent = np.tan(theta)
            table = np.tensordot(weights, self._shifted(theta, shifts), 1).transpose(0, 2, 1).copy()
        if gradient and self.shots is None:
            shift_rule.mend_rare_slopes(table, tangent, self.order)
        if self.tries == math.inf:
            # Every shot succeeds in the end, so the single try's pair is normalised.
            table /= table[0].sum(0)
            table[1:] -= table[0] * table[1:].sum(1, keepdims=True)
        return table

    def _shifted(self, theta: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Measured pairs, of shape (shifts, angles, 2)."""
        angles = (shifts[:, None] + theta).ravel()
        if self.shots is None:
            return self._on_device(angles).reshape(len(shifts), -1, 2)
        expected = self.exact_pairs(theta)
        rate = expected.sum(-1).min()
        if self.shots * rate < FEWEST_SURVIVORS:
            raise NoSurvivorsError.after(self.shots, rate)
        if self.executor.builtin:
            exact = self._formula(np.tan(angles), *self.rule(False))[0].T
            pairs = readout.draw(exact, self.shots, self.executor.rng)
            if self.tries == math.inf:
                unending = readout.draw(expected, self.shots, self.executor.rng)
                pairs[: len(theta)] = unending * exact[: len(theta)].sum(-1, keepdims=True)
        else:
            pairs = self._on_device(angles)
        success = pairs[: len(theta)].sum(-1)
        note_survivors(success.sum(), success.size)
        empty = success == 0
        if empty.mean() > self.empty_share:
            raise NoSurvivorsError.after(self.shots, expected.sum(-1)[empty].min())
        pairs = pairs.reshape(len(shifts), -1, 2)
        # Success is rarest at the threshold, where both outputs are as likely. No slope is known.
        pairs[:, empty] = 0.25 / self.shots
        return pairs

    def _on_device(self, angles: Any, backprop: bool = False) -> Any:
        def gates(part: slice) -> None:
            some = angles[part]
            theta = some[0] if len(some) == 1 else some
            rus_neuron([], theta, [], range(self.order), self.order, int(self.tries))

        wires = NetworkCircuit((1, 1), self.order, self.tries, "angle").n_wires
        return readout.joint(
            self.executor, gates, len(angles), [self.order], wires, self.shots, backprop
        )

    def log_pair(self, theta: Any) -> Any:
        """log P(success, output = 0 and 1) on a new last axis, differentiable in any framework."""
        if self.diff_method == "backprop" and (self.exact_formula or 0 in theta.shape):
            return closed_form.log_pair(theta, self.order, self.tries)
        if self.diff_method == "backprop":
            pairs = self._on_device(theta.reshape(-1), backprop=True)
            pairs = qml.math.cast_like(pairs, theta).reshape((*theta.shape, 2))
            return qml.math.log(qml.math.abs(pairs) + closed_form.floor(pairs))
        return measured(self._log_table, theta[..., None], theta[..., None, None], 2)

    def _log_table(self, settings: np.ndarray, gradient: bool) -> np.ndarray:
        """Logarithms and their slopes, taken here since the caller's floats may be narrower."""
        table = self.measure(settings[:, 0].copy(), gradient)
        # An outcome that no shot showed may still have a slope, so its weight must not underflow.
        pairs = np.abs(table[0]) + (1e-20 if self.shots else 1e-300)
        table[0], table[1:] = np.log(pairs), table[1:] / pairs
        return table.T

    def activation(self, theta: Any) -> Any:
        """P(output = 1 | success) as this device finds it, differentiable in any framework."""
        logs = self.log_pair(theta)
        return qml.math.exp(logs[..., 1] - qml.math.logaddexp(logs[..., 0], logs[..., 1]))
