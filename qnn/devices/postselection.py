"""The transform that makes postselected circuits differentiable on any device."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import measurements as kinds
from pennylane.measurements import MeasurementProcess
from pennylane.tape import QuantumScript

from qnn import _arrays
from qnn.devices.deferral import Deferral, is_postselection
from qnn.devices.ibm_survivors import note_survivors
from qnn.errors import NoSurvivorsError

SAMPLED = (kinds.CountsMP, kinds.SampleMP)
SUPPORTED = (kinds.ExpectationMP, kinds.VarianceMP, kinds.ProbabilityMP, *SAMPLED)
# Rounding leaves an impossible outcome about this likely.
IMPOSSIBLE = 1e-28
MAX_DIAGNOSED_WIRES = 20


@dataclass
class _Setting:
    """Measurements that one circuit serves. `basis` is None if no other may join."""

    basis: dict[Hashable, str] | None
    rotations: dict[Hashable, list[qml.operation.Operator]] = field(default_factory=dict)
    parts: list[MeasurementProcess] = field(default_factory=list)

    def admits(self, basis: dict[Hashable, str] | None) -> bool:
        if basis is None or self.basis is None:
            return False
        return all(self.basis.get(wire, letter) == letter for wire, letter in basis.items())


def _place(part: MeasurementProcess, settings: list[_Setting]) -> tuple[int, int]:
    """Put `part` with the measurements that it commutes with, wire by wire."""
    basis: dict[Hashable, str] | None = None
    if part.obs is None:
        basis = dict.fromkeys(part.wires, "Z")
    elif len(part.obs.pauli_rep or ()) == 1:
        basis = dict.fromkeys(part.wires, "Z") | dict(next(iter(part.obs.pauli_rep)))
    index = next((i for i, each in enumerate(settings) if each.admits(basis)), len(settings))
    if index == len(settings):
        settings.append(_Setting(basis))
    setting = settings[index]
    gates = part.obs.diagonalizing_gates() if part.obs is not None else []
    for wires in {gate.wires for gate in gates} if basis is not None else [None]:
        setting.rotations[wires] = [gate for gate in gates if wires in (None, gate.wires)]
    if setting.basis is not None and basis is not None:
        setting.basis |= basis
    setting.parts.append(part)
    return index, len(setting.parts) - 1


def _terms(measurement: MeasurementProcess) -> list[tuple[Any, MeasurementProcess | None]]:
    """`measurement` as a weighted sum of simpler ones. None stands for the constant 1."""
    observable = measurement.obs
    if not isinstance(measurement, kinds.ExpectationMP) or observable is None:
        return [(None, measurement)]
    if isinstance(observable, qml.SparseHamiltonian):
        observable = qml.pauli_decompose(observable.matrix(), wire_order=observable.wires)
    composite = isinstance(observable, qml.ops.CompositeOp | qml.ops.SProd)
    weights, operators = observable.terms() if composite else ([None], [observable])
    return [
        (weight, qml.expval(operator) if operator.wires else None)
        for weight, operator in zip(weights, operators, strict=True)
    ]


class _Reader:
    """Asks for a measurement together with the flags, and divides by their share."""

    def __init__(self, part: MeasurementProcess, deferral: Deferral, shots: Any) -> None:
        self.part, self.deferral, self.shots = part, deferral, shots
        self.wires = part.wires + qml.wires.Wires(list(deferral.flags))
        self.columns = self.wires.indices(list(deferral.flags))
        self.bits = list(deferral.flags.values())
        self.joint = (qml.sample if isinstance(part, SAMPLED) else qml.probs)(wires=self.wires)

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
        if isinstance(joint, tuple):
            self._check(np.array(0.0), np.array(0.0))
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
            raise ValueError(
                "defer_postselection divides probabilities, so a gradient transform such as "
                "qml.gradients.param_shift cannot follow it. Set the QNode's diff_method, and "
                "use qml.grad, qml.jacobian, torch or jax."
            )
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
        return qml.execute(tapes, device)[0][..., int("".join(map(str, self.bits)), 2)].min()


@qml.transform
@qml.QueuingManager.stop_recording()
def defer_postselection(
    tape: QuantumScript, device_wires: Sequence[Hashable] | None = None, dynamic: bool = False
) -> tuple[list[QuantumScript], Callable[[Sequence[Any]], Any]]:
    """Make a QNode with postselection differentiable by any method, on any device.

    A postselected result is a ratio, P(outcome and success) / P(success), and the
    parameter-shift rule does not hold for ratios. This transform reads each postselected
    measurement at the end of the circuit and divides classically, so the shifts apply to joint
    probabilities and autodiff supplies the quotient rule. A measured wire that is used again
    continues on a fresh wire.

    It supports `expval`, `var`, `probs`, `counts` and `sample`. Failed shots are dropped.

    Args:
        tape: A QNode or a tape.
        device_wires: The wires to take fresh ones from. A QNode supplies its device's.
        dynamic: Keep trainable `qml.cond` gates, as on an `IBMDevice`, which can shift them.
            Otherwise they become controlled gates, and each measurement takes a wire.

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
    # PennyLane would take finite differences of a conditional gate, even with shots.
    conditional = (op for op in tape.operations if isinstance(op, qml.ops.Conditional))
    trainable = any(qml.math.requires_grad(value) for op in conditional for value in op.data)
    deferral = Deferral(tape, device_wires, dynamic or not trainable)
    settings: list[_Setting] = []
    sums = [
        [(weight, part and _place(part, settings)) for weight, part in _terms(measurement)]
        for measurement in deferral.measurements
    ]
    readers = [[_Reader(part, deferral, tape.shots) for part in each.parts] for each in settings]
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
    return tapes, combine


def _combine(sums: list[list[Any]], readers: list[list[_Reader]], results: Sequence[Any]) -> Any:
    def term(weight: Any, place: tuple[int, int] | None) -> Any:
        if place is None:
            return 1.0 if weight is None else weight
        circuit, position = place
        several = len(readers[circuit]) > 1
        value = readers[circuit][position](
            results[circuit][position] if several else results[circuit]
        )
        return value if weight is None else value * qml.math.real(weight)

    values = []
    for terms in sums:
        first, *others = (term(*each) for each in terms)
        values.append(sum(others, first))
    return values[0] if len(values) == 1 else tuple(values)


@defer_postselection.custom_qnode_transform
def _on_qnode(self: Any, qnode: qml.QNode, args: tuple, options: dict) -> qml.QNode:
    wires = qnode.device.wires
    defaults: dict[str, Any] = {} if args or wires is None else {"device_wires": tuple(wires)}
    defaults["dynamic"] = getattr(qnode.device, "needs_shots", False)
    return self.default_qnode_transform(qnode, args, defaults | options)


@defer_postselection.register(FunctionType)
def _on_function(function: FunctionType, *args: Any, **options: Any) -> None:
    # On a quantum function PennyLane would drop the division without a word.
    raise TypeError("defer_postselection transforms a QNode: put it above @qml.qnode.")
