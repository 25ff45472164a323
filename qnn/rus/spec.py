"""A neuron's checked settings, and what follows from them with no circuit run."""

import math
from typing import Any

import numpy as np

from qnn import _checks
from qnn.devices.executor import executor_for
from qnn.errors import TooLargeError
from qnn.rus import closed_form, shift_rule

DIFF_METHODS = ("parameter-shift", "backprop", "best")
# NumPy counts shots in 64 bits.
MAX_SHOTS = 2**63 - 1


class NeuronSpec:
    """A kind of neuron, where it runs and how it is differentiated.

    Attributes:
        by_formula: Whether results are exact formulas, which cost no job and never vary. Where
            several ways give the same numbers, it chooses the cheapest.
        empty_share: The share of a job's angles that may keep no shot, and count as 1/2.
    """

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
        if self.shots and self.shots > MAX_SHOTS:
            raise TooLargeError(f"shots must be below 2**63; got {shots}. None is exact.")
        self.empty_share = 0.0
        self.by_formula = self.executor.builtin and self.shots is None
        self.frequencies = shift_rule.frequencies(self.order, self.tries)
        self.diff_method = _checks.choice("diff_method", diff_method, DIFF_METHODS)
        if diff_method == "best":
            self.diff_method = "backprop" if self.by_formula else "parameter-shift"
        elif diff_method == "parameter-shift":
            self.require_shift_rule()
        elif not (self.by_formula or (self.shots is None and self.executor.backpropagates)):
            raise ValueError(
                "diff_method='backprop' needs shots=None and a simulator that can be "
                "differentiated: the built-in one, default.qubit or default.mixed."
            )

    @property
    def least_log_success(self) -> float:
        """About the lowest that the logarithm of success can be found, at any angle."""
        if self.tries == math.inf:
            return 0.0
        return -math.log(2 * self.shots) if self.shots else (1 - 2**self.order) * math.log(2)

    @property
    def least_success(self) -> float:
        """The chance of success at the threshold, where it is lowest."""
        return float(self.exact_pairs(np.array([closed_form.THRESHOLD])).sum())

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
        """The shifts and weights of `shift_rule.rule`, for the value alone or with its gradient."""
        if gradient:
            self.require_shift_rule()
        return shift_rule.rule(self.frequencies if gradient else 0)

    def formula(self, tangent: np.ndarray, gradient: bool) -> np.ndarray:
        """As `Neuron.measure`, exactly and from tan θ. Unending tries count as one."""
        tries = 1 if self.tries == math.inf else int(self.tries)
        return shift_rule.weighted_pairs(tangent, *self.rule(gradient), self.order, tries)

    def exact_pairs(self, theta: np.ndarray) -> np.ndarray:
        """P(success, output = 0 and 1) by formula, on a new last axis."""
        pairs = self.formula(np.tan(theta.ravel()), gradient=False)[0].T.reshape(*theta.shape, 2)
        return pairs / pairs.sum(-1, keepdims=True) if self.tries == math.inf else pairs
