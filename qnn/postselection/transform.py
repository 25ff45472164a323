"""The transform that makes postselected circuits differentiable on any device."""

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import measurements as kinds
from pennylane.measurements import MeasurementProcess
from pennylane.tape import QuantumScript

from qnn import _arrays, _bits
from qnn.devices.measured import differentiable_once
from qnn.devices.survivors import note_survivors
from qnn.errors import NoSurvivorsError
from qnn.postselection.deferral import Deferral, is_postselection
from qnn.postselection.host import Host, running_qnode
from qnn.postselection.settings import Setting, place, terms
from qnn.simulator.memory import GENERAL_BYTES, require_memory
from qnn.simulator.repairs import repaired

SAMPLED = (kinds.CountsMP, kinds.SampleMP)
SUPPORTED = (kinds.ExpectationMP, kinds.VarianceMP, kinds.ProbabilityMP, *SAMPLED)
# Rounding leaves an impossible outcome about this likely.
IMPOSSIBLE = 1e-28
MAX_DIAGNOSED_WIRES = 20
NOT_PROBABILITIES = (
    "defer_postselection divides probabilities, so a transform such as qml.gradients.param_shift "
    "or qml.metric_tensor cannot follow it. Set the QNode's diff_method, and use qml.grad, "
    "qml.jacobian, torch or jax."
)


def probabilities_of(wires: Any, mixed: bool) -> tuple[MeasurementProcess, Callable[[Any], Any]]:
    """A measurement, and the function that turns its result into the probabilities of `wires`."""
    if not mixed:
        return qml.probs(wires=wires), lambda result: result
    # PennyLane's probs of a density matrix takes square roots, whose gradient at 0 is NaN.
    states = np.arange(2 ** len(wires))
    return qml.density_matrix(wires), lambda result: qml.math.real(result[..., states, states])


class _Reader:
    """Asks for a measurement together with the flags, and divides by their share."""

    def __init__(
        self, part: MeasurementProcess, deferral: Deferral, shots: Any, reading: Any
    ) -> None:
        self.part, self.deferral, self.shots = part, deferral, shots
        self.wires = part.wires + qml.wires.Wires(list(deferral.flags))
        self.columns = self.wires.indices(list(deferral.flags))
        self.bits = list(deferral.flags.values())
        self.joint, self.probabilities = reading(self.wires)
        if isinstance(part, SAMPLED):
            self.joint = qml.sample(wires=self.wires)

    def __call__(self, result: Any) -> Any:
        return self._from_samples(result) if isinstance(self.part, SAMPLED) else self._ratio(result)

    def _from_samples(self, samples: Any) -> Any:
        samples = np.asarray(qml.math.unwrap([samples])[0])
        if samples.ndim == 3:
            return [self._from_samples(each) for each in samples]
        samples = samples.reshape(-1, len(self.wires))
        kept = samples[(samples[:, self.columns] == self.bits).all(axis=1)]
        self._check(np.array(len(kept) / len(samples)), np.array(1.0))
        return self.part.process_samples(kept, self.wires)

    def _ratio(self, joint: Any) -> Any:
        if isinstance(joint, tuple) or joint.shape[-1:] != (2 ** len(self.wires),):
            raise ValueError(NOT_PROBABILITIES)
        joint = self.probabilities(joint)
        mask = np.zeros((2,) * len(self.wires))
        wanted = dict(zip(self.columns, self.bits, strict=True))
        mask[tuple(wanted.get(axis, slice(None)) for axis in range(mask.ndim))] = 1
        shape = (*joint.shape[:-1], 2 ** len(self.part.wires), -1)
        kept = (joint * _arrays.like(mask.ravel(), joint)).reshape(shape).sum(-1)
        success = kept.sum(-1)
        _arrays.inspect(self._check, success, joint.sum(-1))
        probabilities = kept / success[..., None]
        if isinstance(self.part, kinds.ProbabilityMP):
            return probabilities
        values = qml.math.real(self.part.eigvals())
        if qml.math.get_interface(values) == "numpy":
            values = _arrays.like(values, joint)
        mean = (probabilities * values).sum(-1)
        if isinstance(self.part, kinds.ExpectationMP):
            return mean
        return (probabilities * values**2).sum(-1) - mean**2

    def _check(self, success: np.ndarray, total: np.ndarray) -> None:
        if not np.allclose(total, 1, atol=1e-3):
            raise ValueError(NOT_PROBABILITIES)
        note_survivors(success.sum(), success.size)
        if (success > IMPOSSIBLE).all():
            return
        if not self.shots:
            raise NoSurvivorsError("The postselected outcome has probability 0.")
        raise NoSurvivorsError.after(self.shots.total_shots, self._exact_success())

    def _exact_success(self) -> float | None:
        flags = qml.probs(wires=list(self.deferral.flags))
        tape = QuantumScript(self.deferral.operations, [flags])
        traced = any(map(qml.math.is_abstract, tape.get_parameters(trainable_only=False)))
        if traced or tape.num_wires > MAX_DIAGNOSED_WIRES:
            return None
        tapes, _ = qml.transforms.convert_to_numpy_parameters(tape)
        noisy = any(isinstance(op, qml.operation.Channel) for op in tape)
        device = qml.device("default.mixed" if noisy else "default.qubit", seed=0)
        return qml.execute(tapes, device)[0][..., _bits.to_indices(self.bits)].min()


@qml.transform
@qml.QueuingManager.stop_recording()
def defer_postselection(
    tape: QuantumScript, host: Host | None = None
) -> tuple[list[QuantumScript], Callable[[Sequence[Any]], Any]]:
    """Make a QNode with postselection differentiable by any method, on any device.

    A postselected result is a ratio, P(outcome and success) / P(success), and the
    parameter-shift rule does not hold for ratios. This transform reads each postselected
    measurement at the end of the circuit and divides classically, so the shifts apply to joint
    probabilities and autodiff supplies the quotient rule. A measured wire that is used again
    continues on a fresh wire.

    It supports `expval`, `var`, `probs`, `counts` and `sample`. Failed shots are dropped.
    It replaces `diff_method="adjoint"`, which PennyLane gets wrong for probabilities, by
    parameter-shift.

    Args:
        tape: A QNode or a tape.
        host: Facts about the device. A QNode supplies them.

    Raises:
        TooLargeError: The device has too few wires. The message says how many it needs.
        NoSurvivorsError: No shot passed postselection.

    Example:
        >>> @qnn.defer_postselection
        ... @qml.qnode(qml.device("lightning.qubit", wires=2), diff_method="parameter-shift")
        ... def circuit(x):
        ...     qml.H(0), qml.CNOT([0, 1]), qml.RX(x, 1)
        ...     qml.measure(1, postselect=1)
        ...     return qml.expval(qml.Z(0))
        >>> round(float(qml.grad(circuit)(qml.numpy.array(0.512))), 6)
        0.489922
    """
    if not any(map(is_postselection, tape.operations)):
        return [tape], lambda results: results[0]
    for measurement in tape.measurements:
        if not isinstance(measurement, SUPPORTED):
            raise ValueError(
                "defer_postselection supports expval, var, probs, counts and sample; "
                f"got {measurement}."
            )
    host = host or Host()
    deferral = _checked_deferral(tape, host)
    qnode = running_qnode()
    backprop = _backpropagates(qnode, tape)
    reading = _reading(qnode, tape, host, backprop)
    settings: list[Setting] = []
    sums = [
        [(weight, part and place(part, settings)) for weight, part in terms(measurement)]
        for measurement in deferral.measurements
    ]
    readers = [
        [_Reader(part, deferral, tape.shots, reading) for part in each.parts] for each in settings
    ]
    tapes = []
    for setting, its_readers in zip(settings, readers, strict=True):
        rotations = [gate for gates in setting.rotations.values() for gate in gates]
        joints = [reader.joint for reader in its_readers]
        new = QuantumScript(deferral.operations + rotations, joints, shots=tape.shots)
        parameters = new.get_parameters(trainable_only=False)
        new.trainable_params = qml.math.get_trainable_indices(parameters)
        tapes.append(new)

    combine = partial(_combine, sums, readers)
    if tape.shots.has_partitioned_shots:
        return tapes, lambda results: tuple(map(combine, zip(*results, strict=True)))
    if backprop:
        # The fresh wires can take a circuit to the width where PennyLane mixes a batch's rows.
        tapes, restore = repaired(tapes)
        return tapes, lambda results: combine(restore(results))
    return tapes, combine


def _backpropagates(qnode: Any, tape: QuantumScript) -> bool:
    if qnode is None or qnode.diff_method not in ("best", "backprop"):
        return False
    config = qml.devices.ExecutionConfig(gradient_method="backprop")
    probe = QuantumScript([], [qml.probs(wires=tape.wires)], shots=tape.shots)
    return qnode.device.supports_derivatives(config, probe)


def _reading(
    qnode: Any, tape: QuantumScript, host: Host, backprop: bool
) -> Callable[[Any], tuple[MeasurementProcess, Any]]:
    """`probabilities_of`, in the form that is safe under the running QNode's gradient method."""
    method = getattr(qnode, "diff_method", None)
    if method == "adjoint":
        raise ValueError("Set diff_method='adjoint' before applying defer_postselection.")
    if backprop:
        return partial(probabilities_of, mixed=host.bits_per_wire == 2)
    if method and qnode.execute_kwargs["max_diff"] == 1:
        # A second derivative would see the division alone, and take the circuit's for zero.
        once = partial(differentiable_once, sources=tape.get_parameters(trainable_only=False))
        return lambda wires: (qml.probs(wires=wires), once)
    return partial(probabilities_of, mixed=False)


def _checked_deferral(tape: QuantumScript, host: Host) -> Deferral:
    # PennyLane would take finite differences of a conditional gate, even with shots.
    conditional = (op for op in tape.operations if isinstance(op, qml.ops.Conditional))
    trainable = any(qml.math.requires_grad(value) for op in conditional for value in op.data)
    # Without shots the device would take the wires itself, and not say how many it lacks.
    left_to_device = not trainable and bool(tape.shots or host.wires is None)
    deferral = Deferral(tape, host.wires, host.hardware or left_to_device)
    if host.bits_per_wire:
        n_wires = QuantumScript(deferral.operations).num_wires
        advice = f"With postselection deferred, the circuit has {n_wires} wires."
        require_memory(
            (2,) * (n_wires * host.bits_per_wire), GENERAL_BYTES * (tape.batch_size or 1), advice
        )
    return deferral


def _combine(sums: list[list[Any]], readers: list[list[_Reader]], results: Sequence[Any]) -> Any:
    def term(weight: Any, where: tuple[int, int] | None) -> Any:
        if where is None:
            return 1.0 if weight is None else qml.math.real(weight)
        circuit, position = where
        several = len(readers[circuit]) > 1
        value = readers[circuit][position](
            results[circuit][position] if several else results[circuit]
        )
        return value if weight is None else value * qml.math.real(weight)

    values = []
    for parts in sums:
        first, *others = (term(*each) for each in parts)
        values.append(sum(others, first))
    return values[0] if len(values) == 1 else tuple(values)


@defer_postselection.custom_qnode_transform
def _on_qnode(self: Any, qnode: qml.QNode, args: tuple, options: dict) -> qml.QNode:
    if qnode.diff_method == "adjoint":
        qnode = qnode.update(diff_method="parameter-shift", device_vjp=False)
    return self.default_qnode_transform(qnode, args, {"host": Host.of(qnode.device)} | options)


@defer_postselection.register(FunctionType)
def _on_function(function: FunctionType, *args: Any, **options: Any) -> None:
    # On a quantum function PennyLane would drop the division without a word.
    raise TypeError("defer_postselection transforms a QNode: put it above @qml.qnode.")
