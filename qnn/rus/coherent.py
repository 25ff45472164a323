"""A network run as one circuit, with one shift rule a neuron whatever its number of weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml

from qnn import _arrays, _bits, _checks
from qnn.devices.measured import measured
from qnn.devices.survivors import note_survivors
from qnn.errors import NoSurvivorsError, TooLargeError
from qnn.rus import contraction, readout
from qnn.rus.circuit import NetworkCircuit
from qnn.rus.contraction import Layers
from qnn.rus.neuron import FEWEST_SURVIVORS, Neuron

# Each circuit's outcomes are tallied over all of these bits.
MAX_READ_BITS = 20
MAX_TALLIES = 2**27


class Coherent:
    """The joint distribution of every neuron's bit and success, and its slopes.

    The distribution is linear in each neuron's pair, so shifting a neuron's bias gives the slope
    in its angle outcome by outcome. Each outcome shows that neuron's inputs, and the chain rule
    then gives every weight.

    Args:
        circuit: The network's layout.
        neuron: Its order, tries and device.
        unpack: Splits parameters, which may have leading axes, into layers.
        table: For a run in superposition, rows of input bits followed by their label bits.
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
        if table is not None:
            first = circuit.neurons[-1] + 1
            self.labels = list(range(first, first + circuit.sizes[-1]))
            self.read = [*circuit.inputs, *self.labels, *circuit.neurons]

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
            _, logs = contraction.contract(
                self.unpack(params.astype(float)), x.astype(float), exact
            )
            rate = float(np.exp(logs).min() if self.table is None else np.exp(logs).mean())
            survivors = f", and {rate * (shots or 1024):.3g} of {shots or 1024} shots would survive"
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
        if self.neuron.diff_method == "backprop":
            return qml.math.cast_like(self._run(self.unpack(repeated), x, backprop=True), x)
        settings = qml.math.concatenate([repeated, x], axis=1)
        theta = self._angles(self.unpack(repeated), x)
        return measured(self._with_slopes, settings, theta, 2 ** len(self.read))

    def _angles(self, layers: Layers, x: Any) -> Any:
        """Each neuron's angle in each outcome: shape (rows, outcomes, neurons)."""
        bits = _arrays.like(_bits.table(len(self.read)), x)
        start = len(self.read) - len(self.circuit.neurons)
        source = x[:, None] + 0 * bits[:, :1] if self.table is None else bits[:, : x.shape[1]]
        angles = []
        for weights, bias in layers:
            angles.append(source @ weights + bias[:, None])
            source, start = bits[:, start : start + bias.shape[1]], start + bias.shape[1]
        return qml.math.concatenate(angles, axis=2)

    def _with_slopes(self, settings: np.ndarray, gradient: bool) -> np.ndarray:
        _checks.finite("params or x", settings)
        n_inputs, n_neurons = self.circuit.sizes[0], len(self.circuit.neurons)
        shifts, weights = self.neuron.rule(gradient)
        params, x = settings[:, :-n_inputs], settings[:, -n_inputs:]
        positions = np.concatenate([bias for _, bias in self.unpack(np.arange(params.shape[1]))])
        moves = np.zeros((n_neurons, len(shifts) - 1, params.shape[1]))
        moves[np.arange(n_neurons), :, positions] = shifts[1:]
        moves = np.concatenate([np.zeros((1, params.shape[1])), *moves])
        found = self._run(
            self.unpack((params[:, None] + moves).reshape(-1, params.shape[1])),
            np.repeat(x, len(moves), axis=0),
        ).reshape(len(x), len(moves), -1)
        if self.neuron.shots:
            success = found[:, 0].sum(-1)
            note_survivors(success.sum(), success.size)
            if not success.all():
                raise NoSurvivorsError.after(self.neuron.shots, self.rate)
        if gradient:
            shifted = found[:, 1:].reshape(len(x), n_neurons, len(shifts) - 1, -1)
            found = np.concatenate([found[:, :1], weights[1, 1:] @ shifted], axis=1)
        return found.transpose(0, 2, 1)

    def _run(self, layers: Layers, x: Any, backprop: bool = False) -> Any:
        neuron = self.neuron
        if neuron.executor.builtin:
            step = max(1, contraction.CHUNK // (len(self.read) << len(self.read)))
            parts = (slice(start, start + step) for start in range(0, len(x), step))
            return np.concatenate(
                [self._sampled([(w[part], b[part]) for w, b in layers], x[part]) for part in parts]
            )
        if backprop and self.circuit.inputs:
            # Bits set qubits, so their gradient has to go through the biases.
            (weights, bias), *later = layers
            change = ((x - qml.math.detach(x))[..., None] * weights).sum(-2)
            layers, x = [(weights, bias + change), *later], qml.math.detach(x)

        def gates(part: slice) -> None:
            rows = part if len(x[part]) > 1 else part.start
            if self.table is None:
                self.circuit.encode(x[rows])
            else:
                wires = [*self.circuit.inputs, *self.labels]
                qml.StatePrep(np.sqrt(self._table_shares()), wires=wires)
            self.circuit.apply([(w[rows], b[rows]) for w, b in layers], x[rows])

        return readout.joint(
            neuron.executor, gates, len(x), self.read, self.wires, neuron.shots, backprop
        )

    def _table_shares(self) -> np.ndarray:
        assert self.table is not None
        states = _bits.to_indices(self.table)
        return np.bincount(states, minlength=2 ** self.table.shape[1]) / len(states)

    def _sampled(self, layers: Layers, x: np.ndarray) -> np.ndarray:
        """The built-in simulator's shots, drawn from the product of the neurons' pairs."""
        assert self.neuron.shots
        exact = np.ones((len(x), 1)) if self.table is None else self._table_shares()[None]
        # A layer at a time, so that an angle is evaluated once for each state of its inputs.
        source = (
            x[:, None] if self.table is None else _bits.table(self.table.shape[1])[:, : x.shape[1]]
        )
        for weights, bias in layers:
            pairs = self.neuron.exact_pairs(source @ weights + bias[:, None])
            layer = np.ones((*pairs.shape[:2], 1))
            for index in range(bias.shape[1]):
                layer = (layer[..., None] * pairs[:, :, index, None]).reshape(*pairs.shape[:2], -1)
            exact = exact.reshape(len(exact), -1, layer.shape[1], 1) * layer[:, None]
            exact, source = exact.reshape(len(x), -1), _bits.table(bias.shape[1])
        return readout.draw(exact, self.neuron.shots, self.neuron.executor.rng)
