"""A circuit that branches on measurements, shot by shot or as a tree, on `lightning.qubit`."""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices import ExecutionConfig
from pennylane.ops import Conditional, MidMeasure
from pennylane.tape import QuantumScript

from qnn.simulator import memory
from qnn.simulator.general.lowering import NativeGate, Unsupported, lower
from qnn.simulator.general.on_lightning import SAMPLED


class BranchingTape:
    """Raises `Unsupported` if the tape is not for lightning. Nothing in it may be traced.

    Args:
        tape: The circuit.
        labels: Its wires, and any idle ones that it measures, in the order of "all wires".
        config: Its `mcm_method` is "one-shot" or "tree-traversal".
    """

    def __init__(self, tape: QuantumScript, labels: Sequence[Hashable], config: Any) -> None:
        if tape.batch_size is not None or not all(map(_is_known, tape.measurements)):
            raise Unsupported
        [tape], _ = qml.transforms.convert_to_numpy_parameters(tape)
        operations = [native for each in tape.operations for native in _native(each)]
        self._tape, self._labels = tape.copy(operations=operations), list(labels)
        self._config = ExecutionConfig(mcm_config=config.mcm_config)

    def peak_bytes(self) -> int:
        tape, n_wires = self._tape, len(self._labels)
        # A tree keeps a state at each measurement on the way down.
        in_tree = self._config.mcm_config.mcm_method == "tree-traversal"
        kept = sum(isinstance(each, MidMeasure) for each in tape.operations) if in_tree else 0
        results = sum(memory.result_bytes(m, n_wires, tape.shots) for m in tape.measurements)
        return (2 + kept) * memory.lightning_bytes(n_wires) + results

    def run(self, rng: np.random.Generator) -> Any:
        device = qml.device("lightning.qubit", wires=self._labels, seed=rng)
        config = device.setup_execution_config(self._config, self._tape)
        tapes, finish = device.preprocess_transforms(config)([self._tape])
        return finish(device.execute(tapes, config))[0]


def tree_would_be_wrong(tape: QuantumScript, config: Any) -> bool:
    """Whether the tape asks for an exact tree traversal that PennyLane gets wrong.

    It does not weigh earlier branches by their chance of passing a later postselection, and beside
    a statistic of measured bits it keeps only the first of several probabilities.
    """
    if tape.shots or config.mcm_config.mcm_method != "tree-traversal":
        return False
    forks = [each.postselect is None for each in tape.operations if isinstance(each, MidMeasure)]
    postselects_after_fork = any(first and not second for first, second in pairwise(forks))
    reads_bits = any(process.mv is not None for process in tape.measurements)
    return postselects_after_fork or (reads_bits and len(tape.measurements) > 1)


def _is_known(process: Any) -> bool:
    """Whether it is of bits or of one Pauli word, which lightning's own sampler takes."""
    observable = process.obs
    factors = observable.operands if type(observable) is qml.ops.Prod else [observable]
    is_word = all(type(factor) in (qml.X, qml.Y, qml.Z) for factor in factors)
    return type(process) in SAMPLED and (observable is None or is_word)


def _native(operation: Any) -> list[Any]:
    if isinstance(operation, MidMeasure):
        return [operation]
    if isinstance(operation, Conditional):
        return [Conditional(operation.meas_val, each) for each in _native(operation.base)]
    return [gate.built() for gate in lower(NativeGate(operation), differentiated=False)]
