"""What the QAOA estimators share: their circuit settings, and the report of what was run."""

from typing import Any

from sklearn.base import BaseEstimator

from qnn.devices.kinds import PortableDeviceMixin
from qnn.qaoa.sampler import NOISY_BUDGET, Budget, Sampler


class QAOAEstimator(PortableDeviceMixin, BaseEstimator):
    """A base for estimators that fit by sampling a series of small QAOA problems.

    Attributes:
        max_qubits_: The qubit budget that applied.
        depth_: The layers of each circuit.
        shots_: The shots of each circuit.
        n_qubits_: The width of the widest circuit.
        n_circuits_: The circuits sampled.
        n_shots_: Their shots in all.
        valid_share_: The share of those shots that were valid. The rest were dropped.
    """

    device: Any
    random_state: Any
    max_qubits: int | None
    depth: int | None
    shots: int | None
    mixer: str

    # The benchmarks put baselines here, to show what QAOA contributes.
    _sampler_type = Sampler

    def _sampler(self, budget: Budget, noisy_budget: Budget = NOISY_BUDGET) -> Sampler:
        return self._sampler_type(
            budget,
            self.device,
            self.random_state,
            noisy_budget=noisy_budget,
            max_qubits=self.max_qubits,
            depth=self.depth,
            shots=self.shots,
            mixer=self.mixer,
        )

    def _report(self, sampler: Sampler) -> None:
        usage = sampler.usage
        self.max_qubits_ = sampler.max_qubits
        self.depth_ = sampler.depth
        self.shots_ = sampler.shots
        self.n_qubits_ = usage.qubits
        self.n_circuits_ = usage.circuits
        self.n_shots_ = usage.shots
        self.valid_share_ = usage.valid_shots / usage.shots if usage.shots else 1.0
