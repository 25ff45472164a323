"""A feed-forward network of repeat-until-success neurons."""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import autograd
import numpy as np
import pennylane as qml

from qnn import _arrays, _bits, _checks
from qnn.rus import agreement, born, contraction, fused, shapes, stacked, starting, whole_circuit
from qnn.rus.circuit import Layers, NetworkCircuit
from qnn.rus.coherent import Coherent
from qnn.rus.neuron import Neuron, NeuronModel
from qnn.simulator import memory

BOOLEANS = (False, True, np.False_, np.True_)


class Network(NeuronModel):
    """A network of repeat-until-success neurons, as a function of flat parameters and inputs.

    Each neuron takes the angle θ = w·x + b, where x is the input row or what the layer before
    passes on. `net(params, x)` is P(output = 1 | every neuron succeeded). It takes and returns
    NumPy, autograd, torch or jax arrays, and is differentiable in both arguments (Cao,
    Guerreschi and Aspuru-Guzik, arXiv:1711.11240). Each argument can be assigned later.

    A value with its whole gradient takes 1 + 2R circuits an angle, or as one circuit
    1 + 2R·neurons a row, where R = (2·tries)^order.

    Args:
        sizes: Inputs, then neurons in each layer. A hidden layer that passes on qubits has at
            most 20, and two adjacent ones 28.
        order: Steepness of the activation: at most 4 under parameter-shift, otherwise 10.
        tries: Runs of each block before the shot is dropped. 1 is postselection; `math.inf`
            runs on the built-in simulator only.
        encoding: "angle" folds real features into one rotation; "basis" gives each bit a qubit.
        coherent: Whether a device runs the network as one circuit, or neuron by neuron. Both give
            the same function. The default is one circuit under "basis", if qubits are passed.
        device: None for the built-in simulator, a PennyLane device or its name, a Qiskit
            backend, or "ibm:NAME".
        shots: Shots a circuit. None is exact, or 1,024 on a device that can only sample.
        diff_method: "parameter-shift"; "backprop", on simulators, which has second derivatives;
            or "best", which is backprop on the exact built-in simulator.
        seed: Seeds the shots, unless `device` is an object with a seed of its own.
        passing: With "qubits", hidden neurons control the next layer, and the network is one
            quantum circuit. With "probabilities" it is not: each layer is measured, takes a job
            of its own, and passes on numbers, so there is no limit on width.
        clip: Hold angles to [0, π/2], so that the activation never wraps round. If qubits are
            passed, only the first layer's angles are numbers that can be held.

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
        passing: str = "qubits",
        clip: bool = False,
    ) -> None:
        self._qubits = _checks.choice("passing", passing, ("qubits", "probabilities")) == "qubits"
        self.sizes = shapes.checked_sizes(sizes, passing)
        basis = _checks.choice("encoding", encoding, ("angle", "basis")) == "basis"
        _checks.choice("coherent", coherent, (None, *BOOLEANS))
        self.coherent = basis and self._qubits if coherent is None else coherent
        if self.coherent:
            self._require_qubits("coherent=True")
        if _checks.choice("clip", clip, BOOLEANS) and basis and self._qubits:
            raise ValueError(
                "clip=True has nothing to clip when inputs and hidden neurons are all qubits. Use "
                "encoding='angle' or passing='probabilities'."
            )
        self.neuron = neuron = Neuron(order, tries, device, shots, diff_method, seed)
        self.circuit = NetworkCircuit(self.sizes, neuron.order, neuron.tries, encoding, clip)
        self.n_params = sum((n_in + 1) * n_out for n_in, n_out in pairwise(self.sizes))
        self._split = partial(shapes.split, self.sizes)
        # A whole circuit adds nothing to exact formulas, or when unending tries lose no shot.
        self._needs_circuit = not neuron.by_formula and tries != math.inf
        self._as_one_circuit = self.coherent and self._needs_circuit
        self._fused = neuron.diff_method == "parameter-shift" and not self._as_one_circuit
        self._arguments = {
            "sizes": list(self.sizes),
            "order": order,
            "tries": tries,
            "encoding": encoding,
            "coherent": coherent,
            "device": device,
            "shots": shots,
            "diff_method": diff_method,
            "seed": seed,
            "passing": passing,
            "clip": clip,
        }

    def __repr__(self) -> str:
        changed = (f", {key}={value!r}" for key, value in list(self.get_params().items())[1:])
        return f"Network({list(self.sizes)}{''.join(changed)})"

    def init(self, seed: Any = None) -> Any:
        """Trainable starting parameters: small weights, and angles near the threshold π/4.

        Args:
            seed: Any seed that NumPy takes, or a jax key, which gives a jax array.
        """
        if hasattr(seed, "dtype") and _arrays.interface(seed) == "jax":
            return self.pack(starting.near_threshold(self.circuit, starting.jax_normals(seed)))
        normals = _checks.generator(seed).standard_normal
        return self.pack(starting.near_threshold(self.circuit, normals))

    def pack(self, layers: Layers) -> Any:
        """One flat array from a (weights, biases) pair for each layer, weights (n_in, n_out)."""
        arrays = [[_arrays.floating(each) for each in layer] for layer in layers]
        given = [[tuple(each.shape) for each in layer] for layer in arrays]
        expected = [[(n_in, n_out), (n_out,)] for n_in, n_out in pairwise(self.sizes)]
        if given != expected:
            raise ValueError(f"Expected weights and biases of shapes {expected}; got {given}.")
        flat = qml.math.concatenate([each.reshape(-1) for layer in arrays for each in layer])
        # PennyLane's optimisers train only the arrays that are marked.
        return qml.numpy.array(flat, requires_grad=True) if isinstance(flat, np.ndarray) else flat

    def unpack(self, params: Any) -> list[tuple[Any, Any]]:
        """The (weights, biases) of each layer: the inverse of `pack`."""
        return self._split(self._checked_params(params))

    def __call__(self, params: Any, x: Any) -> Any:
        """P(output = 1 | success) for `x` of shape (*batch, n_in), of shape (*batch, n_out)."""
        params, rows, batch = self.checked(params, x)
        if not self._qubits:
            outputs = stacked.outputs(self.neuron, self._split(params), rows, self.clip)
        elif self._fused and _arrays.interface(params) != "jax":
            shapes.require_room_for_states(self.sizes, shapes.FUSED_BYTES)
            outputs = fused.outputs(self.neuron, self._split, params, rows, self.clip)
        else:
            outputs, _ = self._outputs_and_success(params, rows)
        return outputs if len(batch) == 1 else outputs.reshape((*batch, self.sizes[-1]))

    def success_probability(self, params: Any, x: Any) -> Any:
        """The share of the whole circuit's shots in which every neuron succeeds: shape batch."""
        self._require_qubits("success_probability")
        params, rows, batch = self.checked(params, x)
        return self._outputs_and_success(params, rows)[1].reshape(batch)

    def _outputs_and_success(self, params: Any, rows: Any) -> tuple[Any, Any]:
        if self._as_one_circuit and len(rows):
            joint = Coherent(self.circuit, self.neuron, self._split).output_joint(params, rows)
            bits = _arrays.like(_bits.table(self.sizes[-1]), joint)
            ones, zeros = joint @ bits, joint @ (1 - bits)
            return ones / (ones + zeros), joint.sum(1)
        outputs, logs = contraction.contract(self._split(params), rows, self.neuron, self.clip)
        return outputs, qml.math.exp(logs)

    def probs(self, params: Any, x: Any = None) -> Any:
        """The joint distribution of the output bits given success, the first most significant.

        Args:
            params: The flat parameters.
            x: Shape (*batch, n_in). None puts a qubit for each input in |+⟩: a Born machine.

        Returns:
            Shape (*batch, 2^n_out).
        """
        distribution, _, batch = self._distribution(params, x)
        return distribution.probs().reshape((*batch, 2 ** self.sizes[-1]))

    def log_prob(self, params: Any, bits: Any, x: Any = None) -> Any:
        """The logarithm of `probs` at `bits`, of shape (*batch, n_out), with no table of them all.

        The batch axes of `bits` and of `x` broadcast against each other, and are the result's.
        """
        bits, n_out = _arrays.floating(bits), self.sizes[-1]
        if bits.shape[-1:] != (n_out,):
            raise ValueError(f"bits must have shape (*batch, {n_out}); got {tuple(bits.shape)}.")
        _arrays.inspect(shapes.require_output_bits, bits)
        if _arrays.interface(bits) in ("torch", "jax"):
            params, bits = _arrays.common(self._checked_params(params), bits)
        x = None if x is None else _arrays.floating(x)
        batch = tuple(bits.shape[:-1])
        if x is not None and x.ndim > 1:
            batch = np.broadcast_shapes(batch, tuple(x.shape[:-1]))
            x, bits = (qml.math.broadcast_to(each, (*batch, each.shape[-1])) for each in (x, bits))
        distribution, params, _ = self._distribution(params, x)
        return distribution.log_prob(_arrays.like(bits, params).reshape((-1, n_out))).reshape(batch)

    def sample(self, params: Any, shots: int, x: Any = None) -> np.ndarray:
        """Draws from `probs`, as NumPy's integers of shape (*batch, shots, n_out).

        `shots` counts successful shots. One circuit on a device runs until that many have
        survived; neuron by neuron, they are drawn from the probabilities that the device gave.
        """
        shape = (_checks.integer("shots", shots), self.sizes[-1])
        distribution, _, batch = self._distribution(_numbers(params), _numbers(x))
        n_bytes = math.prod((*batch, *shape)) * born.BYTES_PER_SAMPLED_BIT
        memory.require_bytes(n_bytes, f"Holding {shots:,} samples", "Draw fewer at a time.")
        return distribution.sample(shots, self.neuron.executor.rng).reshape((*batch, *shape))

    def _distribution(self, params: Any, x: Any) -> tuple[Any, Any, tuple[int, ...]]:
        """The outputs' distribution for each row, the checked parameters and the batch's shape."""
        circuit, table = self.circuit, None
        if x is None:
            circuit = self._with_input_qubits()
            shapes.require_room_for_states((1, *self.sizes), shapes.TRACED_BYTES)
            table = _bits.table(self.sizes[0])
            params = self._checked_params(params)
            x = _arrays.like(table, params)
        params, rows, batch = self.checked(params, x)
        if not self._qubits:
            distribution: Any = born.of_independent_bits(self(params, rows))
        elif self._as_one_circuit and len(rows):
            run = Coherent(circuit, self.neuron, self._split, table)
            distribution = born.OneCircuit(run, params, rows)
        else:
            layers, together = self._split(params), table is not None
            distribution = born.of_qubit_layers(layers, rows, self.neuron, self.clip, together)
        return distribution, params, batch if table is None else ()

    def agreement(self, params: Any, x: Any, labels: Any, equal_rows: bool = False) -> Any:
        """Train in superposition: P(output = label | success), over a whole table at once.

        The circuit starts from Σ |row⟩|label⟩ / √rows, so a value with its gradient takes
        1 + 2R·neurons circuits whatever the number of rows. Needs `encoding="basis"`.

        Args:
            params: The flat parameters.
            x: Bits of shape (rows, n_in).
            labels: Bits of shape (rows, n_out), or (rows,) for one output.
            equal_rows: Condition each row on its own success, from the same shots, so that all
                count alike. Otherwise a row counts in proportion to its chance of success, and
                training can raise the agreement by failing on the rows that it gets wrong.

        Returns:
            Shape (n_out,). It is 1 only if the output is right on every row.
        """
        self._require_qubits("agreement")
        if self.encoding != "basis":
            raise ValueError("Rows in superposition are qubits, so they need encoding='basis'.")
        params, rows, _ = self.checked(params, x)
        wanted = agreement.checked_labels(_numbers(labels), (len(rows), self.sizes[-1]))
        if self._needs_circuit:
            table = np.hstack([np.reshape(_numbers(x), rows.shape), wanted])
            run = Coherent(self.circuit, self.neuron, self._split, table)
            return agreement.from_circuit(run, params, rows, equal_rows)
        outputs, logs = contraction.contract(self._split(params), rows, self.neuron, clip=False)
        return agreement.from_rows(outputs, logs, wanted, equal_rows)

    def value_and_pullback(
        self, params: np.ndarray, rows: np.ndarray, dropout: stacked.Dropout | None = None
    ) -> tuple[np.ndarray, Any]:
        """Outputs, and the map from their cotangent to the gradient, for a NumPy training loop.

        It skips autodiff where it can, and checks nothing: pass float64 arrays, rows (n, n_in).
        Only layers that pass on probabilities take `dropout`.
        """
        layers = self._split(params)
        if not self._qubits:
            return stacked.evaluate(self.neuron, layers, rows, self.circuit.clip, dropout)
        if self._fused:
            outputs, pull = fused.evaluate(self.neuron, layers, rows, True, self.circuit.clip)
            return outputs, lambda cotangent: pull(cotangent, False)
        pull, outputs = autograd.make_vjp(lambda p: self._outputs_and_success(p, rows)[0])(params)
        return outputs, pull

    def gates(self, params: Any, row: Any = None) -> None:
        """Queue the whole circuit on wires from 0, for one row or for input qubits in |+⟩."""
        self._require_qubits("The whole circuit")
        if row is None:
            if self.encoding != "basis":
                raise ValueError("Give a row, or use encoding='basis' for input qubits in |+⟩.")
            params = self._checked_params(params)
        else:
            params, rows, batch = self.checked(params, row)
            if batch:
                raise ValueError(f"row must have shape ({self.sizes[0]},); got {np.shape(row)}.")
            row = rows[0]
        self.circuit.encode(row)
        self.circuit.apply(self.circuit.fold(self._split(params), row))

    @property
    def qnode(self) -> qml.QNode:
        """The whole circuit as a QNode of (params, row=None), giving `qml.probs` of the outputs.

        `qml.draw` shows its mid-circuit measurements. A call defers them.
        """
        self._require_qubits("The whole circuit")
        return whole_circuit.qnode(self.gates, self.circuit, self.neuron)

    def counts(self, params: Any, row: Any = None) -> dict[str, int]:
        """Raw outcomes of the whole circuit, failed shots included; 1,024 if `shots` is None.

        A key has the flags in circuit order, then each neuron's bit, the outputs last. A shot
        succeeded if all its flags are 0. One neuron of order 1 gives "flag, output".
        """
        self._require_qubits("The whole circuit")
        gates = partial(self.gates, _numbers(params), _numbers(row))
        return whole_circuit.counts(gates, self.circuit, self.neuron)

    def _require_qubits(self, what: str) -> None:
        if not self._qubits:
            raise ValueError(
                f"{what} needs passing='qubits': a network that passes probabilities is measured "
                "layer by layer, and is not one circuit."
            )

    def _with_input_qubits(self) -> NetworkCircuit:
        self._require_qubits("Putting the inputs in |+⟩")
        if self.clip:
            raise ValueError("Inputs in |+⟩ give no angle to clip. Pass x, or use clip=False.")
        return dataclasses.replace(self.circuit, encoding="basis")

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
            _arrays.inspect(shapes.require_input_bits, x)
        params, x = _arrays.common(params, x)
        return params, x if x.ndim == 2 else x.reshape((-1, self.sizes[0])), tuple(x.shape[:-1])


def _numbers(values: Any) -> Any:
    """An argument's plain numbers, for a result that has no gradient. None stays None."""
    return None if values is None else np.asarray(_arrays.to_numpy(_arrays.floating(values)), float)
