"""What a model asks an executor for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from pennylane.tape import QuantumScript


class Task[Answer](Protocol):
    """One question about a circuit, with the two ways to its answer.

    A PennyLane device runs `circuits`, and `read` turns their results into the answer. The built-in
    simulator calls `simulate`, which reaches the same answer without building them.
    """

    @property
    def n_wires(self) -> int:
        """The width of the widest circuit."""

    @property
    def simulation_bytes(self) -> int:
        """The memory that `simulate` needs."""

    def simulate(self, rng: np.random.Generator) -> Answer: ...

    def circuits(self) -> Sequence[QuantumScript]:
        """Tapes on the wires from 0 up."""

    def read(self, results: Sequence[Any], rng: np.random.Generator) -> Answer: ...
