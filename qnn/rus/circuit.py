"""The gates of a neuron and of a network."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pennylane as qml

from qnn import _arrays, _checks
from qnn.errors import TooLargeError
from qnn.postselection.guard import postselector
from qnn.rus.closed_form import checked_order, clipped

# Weights of shape (n_in, n_out) and biases, for each layer.
Layers = Sequence[tuple[Any, Any]]
MAX_MEASUREMENTS = 20_000


def n_measurements(order: int, tries: int) -> int:
    """Mid-circuit measurements in one neuron, postselected or not."""
    return tries * (2 * n_measurements(order - 1, tries) + 1) if order else 0


def _wire_list(wires: Any) -> list[Hashable]:
    return wires.ravel().tolist() if isinstance(wires, np.ndarray) else list(qml.wires.Wires(wires))


def rus_neuron(
    weights: Any,
    bias: Any,
    inputs: Sequence[Hashable],
    ancillas: Sequence[Hashable],
    output: Hashable,
    tries: int = 1,
) -> None:
    """Queue the gates of a repeat-until-success neuron, for use in your own QNode.

    With θ = w·x + b for the bits x on `inputs`, order 1 is RY(2θ) on the ancilla, CRY(π) from
    it to the output, RY(−2θ), and a measurement of the ancilla. Order k puts the order k − 1
    block and its inverse in place of the two rotations. On success the output has turned by
    RY(2·arctan(tan^N θ)), N = 2^order, and the ancillas are back in |0⟩ (Cao, Guerreschi and
    Aspuru-Guzik, arXiv:1711.11240).

    Put `qnn.defer_postselection` on the QNode. Without it the neuron runs only on
    `default.qubit` and `qnn.simulator`, either for raw samples, or exactly and with no gradient
    but backprop.

    Args:
        weights: One for each input wire, of shape (n,), or (batch, n) to broadcast.
        bias: A number, or a batch of them. Fold real features in here as w·x + b.
        inputs: Wires in any state, superposed or not. There may be none.
        ancillas: Wires in |0⟩, innermost first. Their number is the order, at most 10.
        output: The wire that is turned.
        tries: How often each block may run. A failed try is undone by RY(±π/2) and a reset; the
            last one is postselected on success.

    Example:
        >>> @qnn.defer_postselection
        ... @qml.qnode(qml.device("default.qubit"))
        ... def neuron(weights, bias):
        ...     qml.X(0)
        ...     qnn.rus_neuron(weights, bias, inputs=[0, 1], ancillas=[2], output=3)
        ...     return qml.probs(wires=3)
        >>> neuron([0.95, 0.4], 0.1).round(4)
        array([0.0977, 0.9023])
    """
    inputs, ancillas = _wire_list(inputs), _wire_list(ancillas)
    if isinstance(output, list | np.ndarray | qml.wires.Wires):
        # Such as a register of `qml.registers`.
        if len(outputs := _wire_list(output)) != 1:
            raise ValueError(f"output must be one wire; got {outputs}.")
        [output] = outputs
    if not ancillas:
        raise ValueError("ancillas must hold at least one wire: their number is the order.")
    order = checked_order(len(ancillas))
    if tries == math.inf:
        raise ValueError("No circuit has tries=math.inf; only the built-in simulator runs it.")
    if n_measurements(order, _checks.integer("tries", tries)) > MAX_MEASUREMENTS:
        raise TooLargeError(
            f"order={order} with tries={tries} takes {n_measurements(order, tries):,} "
            f"measurements, and the limit is {MAX_MEASUREMENTS:,}. Lower one of them."
        )
    wires = [*inputs, *ancillas, output]
    if len(set(wires)) < len(wires):
        raise ValueError(f"inputs, ancillas and output must be different wires; got {wires}.")
    weights, bias = _arrays.floating(weights), _arrays.floating(bias)
    if weights.ndim not in (1, 2) or weights.shape[-1] != len(inputs) or bias.ndim > 1:
        raise ValueError(
            f"Expected one weight for each of the {len(inputs)} inputs, and one bias; got shapes "
            f"{tuple(weights.shape)} and {tuple(bias.shape)}."
        )
    for name, values in (("weights", weights), ("bias", bias)):
        if (numbers := _arrays.concrete(values)) is not None:
            _checks.finite(name, numbers)
    postselect = postselector()

    def rotate(level: int, target: Hashable, sign: int, when: Any) -> None:
        # No condition is nested and no measurement is conditional, as IBM requires: in a try
        # that does not run, the ancillas stay in |0⟩ and so start no retries of their own.
        if level == 0:
            for index, wire in enumerate(inputs):
                _gate(qml.CRY, when)(2 * sign * weights[..., index], [wire, target])
            _gate(qml.RY, when)(2 * sign * bias, [target])
            return
        ancilla = ancillas[level - 1]
        for attempt in range(tries):
            if attempt:
                when = qml.measure([ancilla])
                _gate(qml.X, when)([ancilla])
                _gate(qml.RY, when)(sign * np.pi / 2, [target])
            rotate(level - 1, ancilla, 1, when)
            _gate(qml.CRY, when)(sign * np.pi, [ancilla, target])
            rotate(level - 1, ancilla, -1, when)
        postselect([ancilla])

    rotate(order, output, 1, None)


def _gate(gate: Any, when: Any) -> Any:
    return gate if when is None else qml.cond(when, gate)


@dataclass(frozen=True)
class NetworkCircuit:
    """A network as one circuit: input qubits if any, then each neuron's ancillas and output."""

    sizes: tuple[int, ...]
    order: int
    tries: Any
    encoding: str
    clip: bool = False

    @property
    def inputs(self) -> list[int]:
        return list(range(self.sizes[0] if self.encoding == "basis" else 0))

    @property
    def neurons(self) -> list[int]:
        """The output wire of each neuron, layer by layer."""
        first = len(self.inputs) + self.order
        return [first + index * (self.order + 1) for index in range(sum(self.sizes[1:]))]

    @property
    def outputs(self) -> list[int]:
        return self.neurons[-self.sizes[-1] :]

    def n_wires(self, dynamic: bool = False) -> int:
        """Wires once postselection is deferred and, unless `dynamic`, the retries too."""
        tries = 1 if dynamic or math.isinf(self.tries) else self.tries
        flags = n_measurements(self.order, tries)
        if dynamic and self.tries > 1:
            flags = sum((2 * self.tries) ** level for level in range(self.order))
        return len(self.inputs) + len(self.neurons) * (flags + 1)

    def encode(self, row: Any) -> None:
        """Set the input qubits to a row, to a batch of shape (batch, n), or for None to |+⟩."""
        for wire in self.inputs:
            if row is None:
                qml.Hadamard(wire)
            elif row.ndim > 1 or qml.math.is_abstract(row):
                qml.RY(np.pi * row[..., wire], wire)
            elif row[wire]:
                qml.X(wire)

    def fold(self, layers: Layers, row: Any) -> Layers:
        """The layers as the gates take them. Under "angle" the row goes into the first biases.

        Weights, biases and the row may have a leading batch axis.
        """
        if self.encoding == "basis":
            return layers
        (weights, biases), *later = layers
        theta = biases + (row[..., None] * weights).sum(-2)
        return [(weights[..., :0, :], clipped(theta) if self.clip else theta), *later]

    def apply(self, layers: Layers) -> None:
        """Queue every neuron of folded layers."""
        controls, outputs = self.inputs, iter(self.neurons)
        for weights, biases in layers:
            wires = [next(outputs) for _ in range(biases.shape[-1])]
            for index, output in enumerate(wires):
                ancillas = range(output - self.order, output)
                rus_neuron(
                    weights[..., index], biases[..., index], controls, ancillas, output, self.tries
                )
            controls = wires
