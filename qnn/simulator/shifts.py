"""Make PennyLane's gradient transforms right where they are wrong or fail.

Its parameter-shift rule takes the square of a sum of observables for a constant, so the gradient
of a variance is wrong. It gives NaN for a trained `StatePrep` with an amplitude of 0, and no
transform can shift the time of `evolve`. A device gets the right gradients in two steps: it puts
`repaired_gradient(method)` in its execution config, and `measure_second_moments` in its pipeline.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import pennylane as qml
from pennylane.measurements import ExpectationMP, VarianceMP
from pennylane.tape import QuantumScript
from pennylane.transforms.core import Transform

from qnn._arrays import like
from qnn.simulator.evolutions import (
    all_parameters,
    as_rotations,
    decomposition,
    mended_layer,
    with_trainable_marked,
)
from qnn.simulator.measurements import Replacement, replaced, unchanged

Tapes = Sequence[QuantumScript]


class SecondMoment(ExpectationMP):
    """⟨A²⟩ of the observable A. Unlike the variance it is linear in the state, so shifts apply."""


def repaired_gradient(method: Any) -> Any:
    """A config's `gradient_method`, with the repairs if it is one of PennyLane's transforms."""
    gradients = qml.gradients
    known = (gradients.param_shift, gradients.finite_diff, gradients.spsa_grad)
    return _repaired(method) if method in (*known, gradients.hadamard_grad) else method


class _Repaired(Transform):
    """A gradient transform whose expansion, which a QNode applies once beforehand, is repaired."""

    def __init__(self, method: Any) -> None:
        super().__init__(method.tape_transform, expand_transform=self._expand, final_transform=True)
        self._method = method

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        # By now the parameters may be plain numbers, which no longer show whether they are trained.
        return self._method(*arguments, **options)

    def _expand(self, tape: QuantumScript, *arguments: Any, **options: Any) -> tuple[Tapes, Any]:
        with qml.QueuingManager.stop_recording():
            gates = [gate for each in _with_turned_states(tape) for gate in _shiftable(each)]
        if list(map(id, gates)) != list(map(id, tape.operations)):
            tape = with_trainable_marked(tape.copy(operations=gates))
        [tape], finish = self._method.expand_transform(tape, *arguments, **options)
        # The other transforms either get a variance right or refuse it.
        if self._method is not qml.gradients.param_shift:
            return [tape], finish
        linear, combine = replaced(tape, _from_moments)
        linear = tape if linear is tape else with_trainable_marked(linear)
        return [linear], lambda results: finish([combine(results)])


_repaired = cache(_Repaired)


def _from_moments(process: Any) -> Replacement | None:
    observable = process.obs
    if type(process) is not VarianceMP or observable is None or not observable.arithmetic_depth:
        return None
    # The square of one Pauli word is indeed a constant.
    if len(observable.pauli_rep or ()) == 1 or any(map(qml.math.requires_grad, observable.data)):
        return None
    moments = [SecondMoment(obs=observable), qml.expval(observable)]
    return moments, lambda second, mean: second - mean**2


@qml.transform
def measure_second_moments(tape: QuantumScript) -> tuple[Tapes, Any]:
    """Take each `SecondMoment` from a variance and a mean, which any device can measure."""
    if not any(type(process) is SecondMoment for process in tape.measurements):
        return [tape], itemgetter(0)
    # With one estimate of the mean in both moments, their difference is the measured variance.
    means: dict[int, ExpectationMP] = {}

    def rule(process: Any) -> Replacement | None:
        if not isinstance(process, ExpectationMP) or process.obs is None:
            return None
        mean = means.setdefault(hash(process.obs), qml.expval(process.obs))
        if type(process) is SecondMoment:
            return [qml.var(process.obs), mean], lambda variance, mean: variance + mean**2
        return [mean], unchanged

    measurable, finish = replaced(tape, rule)
    return [measurable], finish


def _shiftable(operation: Any) -> list[Any]:
    """The operation, or gates in its place if PennyLane's own would be shifted wrongly."""
    parts: Sequence[Any] | None = as_rotations(operation)
    if parts is None and any(map(qml.math.requires_grad, all_parameters(operation))):
        parts = _parts_of_trained(operation)
    return [operation] if parts is None else [gate for part in parts for gate in _shiftable(part)]


def _parts_of_trained(operation: Any) -> Sequence[Any] | None:
    inner = operation
    while isinstance(inner, qml.ops.SymbolicOp) and not isinstance(inner, qml.ops.Exp):
        inner = inner.base
    weights = inner.base.data if isinstance(inner, qml.ops.Exp) else ()
    if any(map(qml.math.requires_grad, weights)) and as_rotations(inner) is None:
        # PennyLane would shift the time alone, and give the coefficients a gradient of 0.
        raise ValueError(
            "The coefficients of an evolution cannot be shifted unless its terms commute. "
            "Use qml.TrotterProduct, or diff_method='backprop' without shots."
        )
    # PennyLane finds no shift rule for the controlled forms of these.
    base = operation.base if isinstance(operation, qml.ops.Controlled) else None
    if isinstance(base, qml.PauliRot | qml.MultiRZ | qml.Rot):
        controls = operation.control_wires, operation.control_values
        return [qml.ctrl(part, *controls) for part in base.decomposition()]
    has_rule = getattr(operation, "grad_method", None) and not isinstance(base, qml.GlobalPhase)
    # A template such as MPS claims a rule, which then shifts all its weights as one number.
    if has_rule and not any(inner.ndim_params):
        return None
    # A template may hold evolutions, as TrotterProduct does, or put a layer under control.
    return decomposition(mended_layer(operation))


def _with_turned_states(tape: QuantumScript) -> Iterator[Any]:
    """The operations, with each trained `StatePrep` turned if its wires are still in |0…0⟩."""
    used: set[Any] = set()
    for operation in tape.operations:
        is_start = isinstance(operation, qml.StatePrep) and used.isdisjoint(operation.wires)
        if is_start and operation.batch_size is None and qml.math.requires_grad(operation.data[0]):
            yield from _turned(operation)
        else:
            yield operation
        used.update(operation.wires.labels)


def _turned(preparation: Any) -> list[Any]:
    """Prepare a trained state in a turned basis, and then turn it back.

    The angles that prepare a state have no derivative where an amplitude is 0, as is common in
    the computational basis and rare in an arbitrary one.
    """
    wires = preparation.wires
    # Any angles serve that differ between wires and are no simple share of π.
    turns = [
        qml.Rot(1.0, (2 + index) ** 0.5 % 1 + 0.7, 0.4, wire) for index, wire in enumerate(wires)
    ]
    state = preparation.data[0] + 0j
    for turn in turns:
        # The first wire is turned and moved to the end, so that after all the order is as it was.
        halves = qml.math.transpose(qml.math.reshape(state, (2, -1)))
        state = qml.math.reshape(halves @ like(turn.matrix().conj(), state), (-1,))
    return [qml.MottonenStatePreparation(state, wires), *turns]
