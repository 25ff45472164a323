"""`defer_postselection`, and the QNode that keeps it behind every other transform."""

import copy
from dataclasses import replace
from functools import wraps
from types import FunctionType
from typing import Any

import pennylane as qml
from pennylane.tape import QuantumScript

from qnn import _internals
from qnn.devices.kinds import BUILTIN
from qnn.postselection.callers import require_finite_spectrum
from qnn.postselection.detection import postselects
from qnn.postselection.host import Host
from qnn.postselection.joint import Batch, joint_circuits, unchanged
from qnn.postselection.ordering import ending_with, is_step, undivided
from qnn.postselection.readers import SuccessMP


@qml.transform
def defer_postselection(tape: QuantumScript, host: Host | None = None) -> Batch:
    """Make a QNode with postselection differentiable by any method, on any device.

    A postselected result is a ratio, P(outcome and success) / P(success), and the
    parameter-shift rule does not hold for ratios. This transform reads each postselected
    measurement at the end of the circuit and divides classically, so the shifts apply to joint
    probabilities and autodiff supplies the quotient rule. A measured wire that is used again
    continues on a fresh wire.

    On a QNode it acts last, wherever it is written. Other transforms, such as noise models and
    zero-noise extrapolation, see the postselected circuit and get its results. Failed shots are
    dropped. `diff_method="adjoint"`, which PennyLane gets wrong for probabilities, becomes
    parameter-shift, except on `qnn.simulator`.

    Args:
        tape: A QNode or a tape.
        host: The device and gradient settings. A QNode supplies them.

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
    # The chance of success is no ratio, and is asked even of a circuit that cannot fail.
    if not any(isinstance(each, SuccessMP) for each in tape.measurements):
        if not postselects(tape):
            return unchanged(tape)
        require_finite_spectrum(tape)
    return joint_circuits(tape, host or Host())


@defer_postselection.custom_qnode_transform
def _on_qnode(self: Any, qnode: qml.QNode, args: tuple, options: dict) -> qml.QNode:
    if isinstance(qnode, PostselectedQNode):
        return copy.copy(qnode)
    return PostselectedQNode.taking_over(copy.copy(qnode))


@defer_postselection.register(FunctionType)
@defer_postselection.register(qml.devices.Device)
def _on_anything_else(target: Any, *args: Any, **options: Any) -> None:
    # On a quantum function PennyLane would drop the division, and on a device it would shift it.
    raise TypeError("defer_postselection transforms a QNode: put it above @qml.qnode.")


def success_probability(qnode: qml.QNode) -> qml.QNode:
    """The probability that every postselection in a QNode succeeds, as a function of its arguments.

    It runs on the QNode's device, with its noise and other transforms, and is differentiable by
    its method. With shots it is the share that survive, which may be 0.

    Args:
        qnode: Any QNode, with or without `defer_postselection`. What it returns is ignored.

    Example:
        >>> @qml.qnode(qml.device("default.qubit"))
        ... def neuron(bias):
        ...     qnn.rus_neuron([], bias, inputs=[], ancillas=[0], output=1)
        ...     return qml.probs(wires=1)
        >>> round(float(qnn.success_probability(neuron)(1.05)), 4)
        0.6274
    """
    if not isinstance(qnode, qml.QNode):
        raise TypeError(f"success_probability takes a QNode; got {type(qnode).__name__}.")

    @wraps(qnode.func)
    def success(*args: Any, **kwargs: Any) -> SuccessMP:
        tape = qml.tape.make_qscript(qnode.func)(*args, **kwargs)
        for op in tape.operations:
            qml.apply(op)
        # A wire that is measured anyway cannot make the circuit wider.
        wires = [wire for measurement in tape.measurements for wire in measurement.wires]
        return SuccessMP(wires=qml.wires.Wires([*wires, *tape.wires][:1]))

    return defer_postselection(qnode).update(func=success)


class PostselectedQNode(qml.QNode):
    """A QNode that defers postselection after all of its other transforms, and its device's.

    Attributes:
        draws_deferred: Whether drawings show the circuit that runs, or the one that was written.
    """

    draws_deferred = True
    diff_method: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._add_deferral()

    @classmethod
    def taking_over(cls, qnode: qml.QNode) -> PostselectedQNode:
        """`qnode`, which nothing else may use from now on, as an instance of this class."""
        taken = _internals.viewed_as(cls, qnode)
        taken._add_deferral()
        return taken

    def _add_deferral(self) -> None:
        if Host.of(self).takes_adjoint:
            # PennyLane's adjoint method is wrong for probabilities, and qnn's own is not.
            self.diff_method = "best" if self.device.name == BUILTIN else "parameter-shift"
            self.execute_kwargs["device_vjp"] = False
        if defer_postselection not in self.compile_pipeline:
            # Each call, and each slice of the pipeline, moves this step to the end.
            self.compile_pipeline.append(defer_postselection)

    # Transforms and `qml.set_shots` work on copies.
    def __copy__(self) -> PostselectedQNode:
        return self.taking_over(super().__copy__())

    def update(self, **kwargs: Any) -> PostselectedQNode:
        updated = super().update(**kwargs)
        vars(updated).update(vars(self) | vars(updated))
        return self.taking_over(updated)

    @property
    def compile_pipeline(self) -> qml.CompilePipeline:
        pipeline = _internals.viewed_as(_InspectedPipeline, super().compile_pipeline)
        pipeline.qnode = self
        return pipeline

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if qml.compiler.active() or qml.capture.enabled():
            raise ValueError(
                "defer_postselection cannot run under qml.qjit or program capture. Compile the "
                "QNode with jax.jit."
            )
        plain = _internals.viewed_as(qml.QNode, copy.copy(self))
        plain.device, device_steps = _internals.split_device(self.device)
        host = Host.of(plain)
        steps = _other_steps(plain.compile_pipeline)
        if device_steps:
            # Noise that was put on a device acts on that device's own gates.
            own = plain.device.preprocess_transforms()
            steps += [step for step in own if is_step(step, qml.devices.preprocess.decompose)]
            steps += device_steps
        while plain.compile_pipeline:
            plain.compile_pipeline.pop()
        plain.compile_pipeline.extend(ending_with(defer_postselection(host=host), steps))
        return plain(*args, **kwargs)


class _InspectedPipeline(qml.CompilePipeline):
    """A QNode's transforms, whose slices give drawings and other tools the circuit at a level."""

    # The other attributes are shared with the QNode's own pipeline.
    __slots__ = ("qnode",)
    qnode: PostselectedQNode

    def __getitem__(self, levels: Any) -> Any:
        found = super().__getitem__(levels)
        if not isinstance(levels, slice):
            return found
        steps = _other_steps(found)
        # Whoever runs these tapes chooses how to differentiate them.
        host = replace(Host.of(self.qnode), diff_method=None)
        draws_deferred = self.qnode.draws_deferred
        if _internals.is_whole_run(levels, len(self)):
            if draws_deferred:
                return ending_with(defer_postselection(host=host), steps)
        elif levels.stop == len(self):
            return ending_with(undivided(host=host, defer=draws_deferred), steps)
        return qml.CompilePipeline(steps)


def _other_steps(pipeline: qml.CompilePipeline) -> list[Any]:
    return [step for step in pipeline if not is_step(step, defer_postselection)]
