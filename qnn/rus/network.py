"""A feed-forward network of repeat-until-success neurons."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import autograd
import numpy as np
import pennylane as qml

from qnn import _arrays, _bits, _checks
from qnn.errors import TooLargeError
from qnn.rus import contraction, fused, whole_circuit
from qnn.rus.circuit import NetworkCircuit
from qnn.rus.coherent import Coherent
from qnn.rus.contraction import Layers
from qnn.rus.neuron import Neuron

MAX_WIDTH = 20
MAX_ADJACENT_WIDTHS = 28
_SETTINGS = ("order", "tries", "device", "shots", "diff_method", "seed")


class Network:
    """A network of repeat-until-success neurons, as a function of flat parameters and inputs.

    Each neuron takes the angle θ = w·x + b, where x is the input row or the bits of the layer
    before. `net(params, x)` is P(output = 1 | every neuron succeeded). It takes and returns
    NumPy, autograd, torch or jax arrays, and is differentiable in both arguments (Cao,
    Guerreschi and Aspuru-Guzik, arXiv:1711.11240).

    A value with its whole gradient takes 1 + 2R circuits an angle, or as one circuit
    1 + 2R·neurons a row, where R = (2·tries)^order.

    Args:
        sizes: Inputs, then neurons in each layer. A hidden layer has at most 20, and two
            adjacent hidden layers 28.
        order: Steepness of the activation: at most 4 under parameter-shift, otherwise 10.
        tries: Runs of each block before the shot is dropped. 1 is postselection; `math.inf`
            runs on the built-in simulator only.
        encoding: "angle" folds real features into one rotation; "basis" gives each bit a qubit.
        coherent: Whether a device runs the network as one circuit, or neuron by neuron. Both give
            the same function. The default is one circuit under "basis".
        device: None for the built-in simulator, a PennyLane device or its name, a Qiskit
            backend, or "ibm:NAME".
        shots: Shots a circuit. None is exact, or 1,024 on a device that can only sample.
        diff_method: "parameter-shift"; "backprop", on simulators, which has second derivatives;
            or "best", which is backprop on the exact built-in simulator.
        seed: Seeds the shots, unless `device` is an object with a seed of its own.

    Example:
        >>> net = qnn.Network([2, 1])
        >>> params = net.pack([([[0.5], [0.45]], [0.1])])
        >>> net(params, [1, 1]).round(4)
        array([0.9023])
    """

    def __init__(
        self,
        sizes: Sequence[int],
        order: int = 1,
        tries: float = 1,
        encoding: str = "angle",
        coherent: bool | None = None,
        device: Any = None,
        shots: int | None = None,
        diff_method: str = "parameter-shift",
        seed: _checks.Seed = None,
    ) -> None:
        self.sizes = _checked_sizes(sizes)
        self.encoding = _checks.choice("encoding", encoding, ("angle", "basis"))
        _checks.choice("coherent", coherent, (None, False, True, np.False_, np.True_))
        self.coherent = encoding == "basis" if coherent is None else coherent
        self.neuron = Neuron(order, tries, device, shots, diff_method, seed)
        self.circuit = NetworkCircuit(self.sizes, self.neuron.order, self.neuron.tries, encoding)
        self.n_params = sum((n_in + 1) * n_out for n_in, n_out in pairwise(self.sizes))
        self._arguments = {
            "sizes": list(self.sizes),
            "order": order,
            "tries": tries,
            "encoding": encoding,
            "coherent": coherent,
            "shots": shots,
            "diff_method": diff_method,
            "seed": seed,
        }
        # With unending tries no shot is lost, and with exact formulas none is drawn.
        self._as_one_circuit = self.coherent and not self.neuron.exact_formula and tries != math.inf
        self._fused = self.neuron.diff_method == "parameter-shift" and not self._as_one_circuit

    def get_params(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {**self._arguments, "device": self.neuron.executor.device}

    def __getattr__(self, name: str) -> Any:
        if name not in _SETTINGS:
            raise AttributeError(f"'Network' object has no attribute {name!r}")
        return self.get_params()[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if "_arguments" in vars(self) and name in self.get_params():
            raise AttributeError(f"A Network's {name} is fixed; use net.replace({name}=...).")
        super().__setattr__(name, value)

    def replace(self, **changes: Any) -> "Network":
        """The same network with other arguments, such as `device` and `shots`."""
        return Network(**self.get_params() | changes)

    def __repr__(self) -> str:
        changed = (f", {key}={value!r}" for key, value in list(self.get_params().items())[1:])
        return f"Network({list(self.sizes)}{''.join(changed)})"

    def init(self, seed: _checks.Seed = None) -> Any:
        """Trainable starting parameters: small weights, and angles near the threshold π/4."""
        rng, layers = _checks.generator(seed), []
        for depth, (n_in, n_out) in enumerate(pairwise(self.sizes)):
            # Between hidden layers small weights would let the signal fade.
            gain = 3 if 0 < depth < len(self.sizes) - 2 else 0.5
            weights = rng.normal(0, gain / (2**self.neuron.order * n_in**0.5), (n_in, n_out))
            mean_input = 0.5 if depth or self.encoding == "basis" else 0
            layers.append((weights, np.pi / 4 - mean_input * weights.sum(0)))
        return self.pack(layers)

    def pack(self, layers: Layers) -> Any:
        """One flat array from a (weights, biases) pair for each layer, weights (n_in, n_out)."""
        arrays = [[_arrays.floating(each) for each in layer] for layer in layers]
        shapes = [[tuple(each.shape) for each in layer] for layer in arrays]
        expected = [[(n_in, n_out), (n_out,)] for n_in, n_out in pairwise(self.sizes)]
        if shapes != expected:
            raise ValueError(f"Expected weights and biases of shapes {expected}; got {shapes}.")
        flat = qml.math.concatenate([each.reshape(-1) for layer in arrays for each in layer])
        # PennyLane's optimisers train only the arrays that are marked.
        return qml.numpy.array(flat, requires_grad=True) if isinstance(flat, np.ndarray) else flat

    def unpack(self, params: Any) -> list[tuple[Any, Any]]:
        """The (weights, biases) of each layer: the inverse of `pack`."""
        return self._split(self._checked_params(params))

    def _split(self, params: Any) -> list[tuple[Any, Any]]:
        layers, start = [], 0
        for n_in, n_out in pairwise(self.sizes):
            middle = start + n_in * n_out
            weights = params[..., start:middle].reshape((*params.shape[:-1], n_in, n_out))
            start = middle + n_out
            layers.append((weights, params[..., middle:start]))
        return layers

    def __call__(self, params: Any, x: Any) -> Any:
        """P(output = 1 | success) for `x` of shape (*batch, n_in), of shape (*batch, n_out)."""
        params, rows, batch = self.checked(params, x)
        if self._fused and _arrays.interface(params) != "jax":
            outputs = fused.outputs(self.neuron, self._split, params, rows)
        else:
            outputs, _ = self._outputs_and_success(params, rows)
        return outputs if len(batch) == 1 else outputs.reshape((*batch, self.sizes[-1]))

    def success_probability(self, params: Any, x: Any) -> Any:
        """The share of the whole circuit's shots in which every neuron succeeds: shape batch."""
        params, rows, batch = self.checked(params, x)
        return self._outputs_and_success(params, rows)[1].reshape(batch)

    def _outputs_and_success(self, params: Any, rows: Any) -> tuple[Any, Any]:
        if self._as_one_circuit and len(rows):
            joint = Coherent(self.circuit, self.neuron, self._split).joint(params, rows)
            last = joint.reshape((len(rows), -1, 2 ** self.sizes[-1])).sum(1)
            bits = _arrays.like(_bits.table(self.sizes[-1]), last)
            ones, zeros = last @ bits, last @ (1 - bits)
            return ones / (ones + zeros), last.sum(1)
        outputs, logs = contraction.contract(self._split(params), rows, self.neuron)
        return outputs, qml.math.exp(logs)

    def agreement(self, params: Any, x: Any, labels: Any) -> Any:
        """Train in superposition: P(output = label | success), over a whole table at once.

        The circuit starts from Σ |row⟩|label⟩ / √rows, so a value with its gradient takes
        1 + 2R·neurons circuits whatever the number of rows. Each row counts in proportion to its
        chance of success. Needs `encoding="basis"`.

        Args:
            params: The flat parameters.
            x: Bits of shape (rows, n_in).
            labels: Bits of shape (rows, n_out), or (rows,) for one output.

        Returns:
            Shape (n_out,). It is 1 only if the output is right on every row.
        """
        if self.encoding != "basis":
            raise ValueError("Rows in superposition are qubits, so they need encoding='basis'.")
        params, rows, _ = self.checked(params, x)
        wanted, n_out = np.asarray(labels, dtype=float), self.sizes[-1]
        wanted = wanted[:, None] if wanted.ndim == 1 else wanted
        if not len(rows) or wanted.shape != (len(rows), n_out) or not np.isin(wanted, (0, 1)).all():
            raise ValueError(
                f"labels must be bits of shape {(len(rows), n_out)}, for at least one row; got "
                f"shape {wanted.shape} and values {np.unique(wanted)[:5]}."
            )
        if self.neuron.exact_formula or self.neuron.tries == math.inf:
            outputs, logs = contraction.contract(self._split(params), rows, self.neuron)
            weights = qml.math.exp(logs - qml.math.detach(qml.math.max(logs)))
            wanted = _arrays.like(wanted, outputs)
            matches = outputs * wanted + (1 - outputs) * (1 - wanted)
        else:
            table = np.hstack([np.asarray(x, dtype=float).reshape(rows.shape), wanted])
            run = Coherent(self.circuit, self.neuron, self._split, table)
            weights, bits = run.joint(params, rows)[0], _bits.table(len(run.read))
            matches = bits[:, self.sizes[0] : table.shape[1]] == bits[:, -n_out:]
        return weights @ _arrays.like(matches, weights) / weights.sum()

    def value_and_pullback(self, params: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        """Outputs, and the map from their cotangent to the gradient, for a NumPy training loop.

        It skips autodiff where it can, and checks nothing: pass float64 arrays, rows (n, n_in).
        """
        if self._fused:
            outputs, pull = fused.evaluate(self.neuron, self._split(params), rows, gradient=True)
            return outputs, lambda cotangent: pull(cotangent)[0]
        pull, outputs = autograd.make_vjp(lambda p: self._outputs_and_success(p, rows)[0])(params)
        return outputs, pull

    def gates(self, params: Any, row: Any) -> None:
        """Queue the whole circuit for one row, on wires from 0, inside your own QNode."""
        params, rows, batch = self.checked(params, row)
        if batch:
            raise ValueError(f"row must have shape ({self.sizes[0]},); got {np.shape(row)}.")
        self.circuit.encode(rows[0])
        self.circuit.apply(self._split(params), rows[0])

    @property
    def qnode(self) -> qml.QNode:
        """The whole circuit as a QNode of (params, row), giving `qml.probs` of the outputs.

        `qml.draw` shows its mid-circuit measurements. A call defers them.
        """
        return whole_circuit.qnode(self.gates, self.circuit, self.neuron)

    def counts(self, params: Any, row: Any) -> dict[str, int]:
        """Raw outcomes of the whole circuit, failed shots included; 1,024 if `shots` is None.

        A key has the flags in circuit order, then each neuron's bit, the outputs last. A shot
        succeeded if all its flags are 0. One neuron of order 1 gives "flag, output".
        """
        params, row = (_arrays.concrete(_arrays.floating(each)) for each in (params, row))
        return whole_circuit.counts(lambda: self.gates(params, row), self.circuit, self.neuron)

    def _checked_params(self, params: Any) -> Any:
        params = _arrays.floating(params)
        if params.shape != (self.n_params,):
            raise ValueError(
                f"params must have shape ({self.n_params},), as from init or pack; "
                f"got {tuple(params.shape)}."
            )
        return params

    def checked(self, params: Any, x: Any) -> tuple[Any, Any, tuple[int, ...]]:
        """Checked parameters and rows in one framework and precision, and the batch's shape."""
        params, x = self._checked_params(params), _arrays.floating(x)
        if x.shape[-1:] != self.sizes[:1]:
            raise ValueError(f"x must have shape (*batch, {self.sizes[0]}); got {tuple(x.shape)}.")
        for name, values in (("params", params), ("x", x)):
            if (numbers := _arrays.concrete(values)) is not None:
                _checks.finite(name, numbers)
        if self.encoding == "basis":
            _arrays.inspect(_require_bits, x)
        params, x = _arrays.common(params, x)
        return params, x if x.ndim == 2 else x.reshape((-1, self.sizes[0])), tuple(x.shape[:-1])


def _require_bits(x: np.ndarray) -> None:
    others = x[(x != 0) & (x != 1)]
    if others.size:
        raise ValueError(
            f"Under encoding='basis' inputs must be bits, 0 or 1; got {others[0]:g}. "
            "Use encoding='angle' for real features."
        )


def _checked_sizes(sizes: Any) -> tuple[int, ...]:
    if np.ndim(sizes) != 1 or len(sizes) < 2:
        raise ValueError(f"sizes must list the inputs and at least one layer; got {sizes!r}.")
    sizes = tuple(_checks.integer("Each of sizes", size) for size in sizes)
    hidden = sizes[1:-1]
    if any(width > MAX_WIDTH for width in hidden) or any(
        first + second > MAX_ADJACENT_WIDTHS for first, second in pairwise(hidden)
    ):
        raise TooLargeError(
            f"The hidden layers {list(hidden)} are too wide: a layer has 2^width states, so the "
            f"limit is {MAX_WIDTH} neurons, and {MAX_ADJACENT_WIDTHS} in two adjacent layers. "
            "qnn.torch.RUSLayer has no limit on width."
        )
    return sizes
