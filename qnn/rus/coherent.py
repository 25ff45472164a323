"""A network run as one circuit, with one shift rule a neuron whatever its number of weights."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pennylane as qml

from qnn import _arrays, _bits, _checks
from qnn.devices import DEFAULT_SHOTS
from qnn.devices.measured import measured
from qnn.devices.survivors import note_survivors
from qnn.errors import NoSurvivorsError, TooLargeError
from qnn.rus import contraction, readout
from qnn.rus.circuit import Layers, NetworkCircuit
from qnn.rus.closed_form import clipped
from qnn.rus.neuron import Neuron
from qnn.rus.tasks import FEWEST_SURVIVORS

# Each circuit's outcomes are tallied over all of these bits.
MAX_READ_BITS = 20
MAX_TALLIES = 2**27


class Coherent:
    """The joint distribution of every neuron's bit and success, and its derivatives.

    The distribution is linear in each neuron's pair, so shifting a neuron's bias gives the
    derivative in its angle outcome by outcome. Each outcome shows that neuron's inputs, and the
    chain rule then gives every weight.

    Args:
        circuit: The network's layout.
        neuron: Its order, tries and device.
        unpack: Splits parameters, which may have leading axes, into layers.
        table: For a run in superposition, rows of input bits followed by any label bits.
    """

    def __init__(
        self,
        circuit: NetworkCircuit,
        neuron: Neuron,
        unpack: Callable[[Any], Layers],
        table: np.ndarray | None = None,
    ) -> None:
        self.circuit, self.neuron, self.unpack, self.table = circuit, neuron, unpack, table
        self.rate: float | None = None
        self.labels: list[int] = []
        self.read = circuit.neurons
        # The probability of each state of the input and label qubits, if they are superposed.
        self.shares: np.ndarray | None = None
        if table is not None:
            first = circuit.neurons[-1] + 1
            self.labels = list(range(first, first + table.shape[1] - circuit.sizes[0]))
            self.read = [*circuit.inputs, *self.labels, *circuit.neurons]
            states = _bits.to_indices(table)
            self.shares = np.bincount(states, minlength=2 ** table.shape[1]) / len(states)

    def wires(self, dynamic: bool) -> int:
        return self.circuit.n_wires(dynamic) + len(self.labels)

    def refuse_if_hopeless(self, params: Any, x: Any) -> float | None:
        """Refuse a run that is too wide or keeps no shots. Returns its lowest success rate."""
        neuron, executor, shots = self.neuron, self.neuron.executor, self.neuron.shots
        wires = self.wires(readout.runs_retries(executor, shots, self.wires))
        rate, survivors, n_rows = None, "", len(x)
        params, x = _arrays.concrete(params), _arrays.concrete(x)
        if params is not None and x is not None and len(x):
            exact = Neuron(neuron.order, neuron.tries, None, None, "backprop", 0)
            layers = self.unpack(params.astype(float))
            _, logs = contraction.contract(layers, x.astype(float), exact, self.circuit.clip)
            rate = float(np.exp(logs).min() if self.table is None else np.exp(logs).mean())
            drawn = shots or DEFAULT_SHOTS
            survivors = f", and {rate * drawn:.3g} of {drawn} shots would survive"
        facts = f"As one circuit this network needs {wires} wires{survivors}."
        remedy = "Run it neuron by neuron (coherent=False), or lower the order."
        if not executor.builtin and wires > readout.wire_limit(executor):
            raise TooLargeError(
                f"{facts} The device takes {readout.wire_limit(executor)}. {remedy}"
            )
        if shots and rate is not None and shots * rate < FEWEST_SURVIVORS:
            raise NoSurvivorsError(f"{facts} {NoSurvivorsError.after(shots, rate)} {remedy}")
        if len(self.read) > MAX_READ_BITS:
            raise TooLargeError(
                f"{facts} It reads {len(self.read)} bits; the limit is {MAX_READ_BITS}. {remedy}"
            )
        circuits = 1 + 2 * neuron.frequencies * len(self.circuit.neurons)
        circuits *= n_rows if self.table is None else 1
        if circuits << len(self.read) > MAX_TALLIES:
            raise TooLargeError(
                f"{facts} A gradient tallies {circuits << len(self.read):,} outcomes; the limit "
                f"is {MAX_TALLIES:,}. Pass fewer rows. {remedy}"
            )
        return rate

    def joint(self, params: Any, x: Any) -> Any:
        """P(success, bits read), of shape (rows, 2^bits). In superposition there is one row."""
        self.rate = self.refuse_if_hopeless(params, x)
        x = x if self.table is None else x[:1] * 0
        repeated = params + 0 * x[:, :1]
        layers = self.unpack(repeated)
        if self.neuron.diff_method == "backprop":
            return qml.math.cast_like(self._by_backprop(layers, x), x)
        settings = qml.math.concatenate([repeated, x], axis=1)
        theta = self._angles(layers, x)
        return measured(self._with_derivatives, theta, 2 ** len(self.read), settings)

    def output_joint(self, params: Any, x: Any) -> Any:
        """P(success, output bits), of shape (rows, 2^outputs)."""
        joint = self.joint(params, x)
        return joint.reshape((len(joint), -1, 2 ** self.circuit.sizes[-1])).sum(1)

    def _by_backprop(self, layers: Layers, x: Any) -> Any:
        if self.circuit.inputs:
            # Bits set qubits, so their gradient has to go through the biases.
            (weights, bias), *later = layers
            change = ((x - qml.math.detach(x))[..., None] * weights).sum(-2)
            layers, x = [(weights, bias + change), *later], qml.math.detach(x)
        task = _Joint(self, self.circuit.fold(layers, x), x, n_shifts=1)
        return self.neuron.executor.run([task], diff_method="backprop")[0]

    def _angles(self, layers: Layers, x: Any) -> Any:
        """Each neuron's angle in each outcome: shape (rows, outcomes, neurons)."""
        bits = _arrays.like(_bits.table(len(self.read)), x)
        start = len(self.read) - len(self.circuit.neurons)
        source = x[:, None] + 0 * bits[:, :1] if self.table is None else bits[:, : x.shape[1]]
        angles = []
        for weights, bias in layers:
            angles.append(source @ weights + bias[:, None])
            source, start = bits[:, start : start + bias.shape[1]], start + bias.shape[1]
        if self.circuit.clip:
            angles[0] = clipped(angles[0])
        return qml.math.concatenate(angles, axis=2)

    def _with_derivatives(self, settings: np.ndarray, gradient: bool) -> np.ndarray:
        _checks.finite("params or x", settings)
        sizes, n_neurons = self.circuit.sizes, len(self.circuit.neurons)
        shifts, rule = self.neuron.rule(gradient)
        params, x = settings[:, : -sizes[0]], settings[:, -sizes[0] :]
        # What is added to each neuron's bias: nothing, and then each shift of each neuron in turn.
        moves = np.vstack([np.zeros(n_neurons), np.kron(np.eye(n_neurons), shifts[1:, None])])
        layers = [
            (np.tile(weights, (len(moves), 1, 1)), np.concatenate(bias + move[:, None]))
            for (weights, bias), move in zip(
                self.circuit.fold(self.unpack(params), x),
                np.split(moves, np.cumsum(sizes[1:-1], dtype=int), axis=1),
                strict=True,
            )
        ]
        task = _Joint(self, layers, np.tile(x, (len(moves), 1)), len(moves))
        found = self.neuron.executor.run([task])[0].reshape(len(moves), len(x), -1)
        if self.neuron.shots:
            success = found[0].sum(-1)
            note_survivors(success.sum(), success.size)
            if not success.all():
                raise NoSurvivorsError.after(self.neuron.shots, self.rate)
        if gradient:
            shifted = found[1:].reshape(n_neurons, len(shifts) - 1, *found.shape[1:])
            found = np.concatenate([found[:1], np.tensordot(rule[1, 1:], shifted, (0, 1))])
        return found.transpose(1, 2, 0)


class _Joint(readout.PostselectedCircuits):
    """The task of P(success, bits read) for each row of `x`, which has its own folded layers."""

    def __init__(self, run: Coherent, layers: Layers, x: Any, n_shifts: int) -> None:
        neuron = run.neuron
        super().__init__(neuron.executor, neuron.shots, neuron.diff_method == "backprop", run.read)
        self.run, self.layers, self.x, self.shape = run, layers, x, (n_shifts, len(x) // n_shifts)

    def wires(self, dynamic: bool) -> int:
        return self.run.wires(dynamic)

    def gates(self, part: int | slice) -> None:
        circuit, labels = self.run.circuit, self.run.labels
        if self.run.shares is None:
            circuit.encode(self.x[part])
        elif not labels and not np.ptp(self.run.shares):
            circuit.encode(None)
        else:
            qml.StatePrep(np.sqrt(self.run.shares), wires=[*circuit.inputs, *labels])
        circuit.apply([(weights[part], bias[part]) for weights, bias in self.layers])

    def read(self, results: Sequence[Any], rng: np.random.Generator) -> Any:
        return self.frequencies(results, rng)

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        n_read = len(self.read_wires)
        size = max(1, contraction.CHUNK // (n_read << n_read))
        exact = (self._exact(slice(start, start + size)) for start in range(0, len(self.x), size))
        return np.concatenate(
            [readout.draw(each, self.shots, rng) if self.shots else each for each in exact]
        )

    def _exact(self, part: slice) -> np.ndarray:
        """The product of the neurons' pairs."""
        x, n_inputs = self.x[part], len(self.run.circuit.inputs)
        if self.run.shares is None:
            exact, source = np.ones((len(x), 1)), x[:, None, :n_inputs]
        else:
            exact = self.run.shares[None]
            source = _bits.table(n_inputs + len(self.run.labels))[:, :n_inputs]
        # A layer at a time, so that an angle is evaluated once for each state of its inputs.
        for weights, bias in self.layers:
            pairs = self.run.neuron.exact_pairs(source @ weights[part] + bias[part, None])
            layer = np.ones((*pairs.shape[:2], 1))
            for index in range(bias.shape[1]):
                layer = (layer[..., None] * pairs[:, :, index, None]).reshape(*pairs.shape[:2], -1)
            exact = exact.reshape(len(exact), -1, layer.shape[1], 1) * layer[:, None]
            exact, source = exact.reshape(len(x), -1), _bits.table(bias.shape[1])
        return exact
