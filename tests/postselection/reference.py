"""Postselected circuits by their definition, with density matrices and projectors in NumPy."""

import numpy as np
import pennylane as qml
from pennylane.ops import Conditional, MidMeasure


def unnormalised(operations, wires):
    """The density matrix of the branches that succeed. Its trace is the chance of success."""
    start = np.zeros((2 ** len(wires),) * 2, complex)
    start[0, 0] = 1
    branches = [({}, start)]

    def applied(matrices, op, rho):
        matrices = [qml.math.expand_matrix(np.array(each), op.wires, wires) for each in matrices]
        return sum(each @ rho @ each.conj().T for each in matrices)

    def after(op, outcomes, rho):
        if isinstance(op, MidMeasure):
            for bit in (0, 1) if op.postselect is None else (op.postselect,):
                jump = np.outer(np.eye(2)[0 if op.reset else bit], np.eye(2)[bit])
                yield outcomes | {op.meas_uid: bit}, applied([jump], op, rho)
        elif isinstance(op, Conditional):
            bits = [outcomes[each.meas_uid] for each in op.meas_val.measurements]
            on = op.meas_val.processing_fn(*bits)
            yield from after(op.base, outcomes, rho) if on else [(outcomes, rho)]
        elif isinstance(op, qml.operation.Channel):
            yield outcomes, applied(op.kraus_matrices(), op, rho)
        elif op.name in ("Snapshot", "WireCut", "Barrier", "GlobalPhase"):
            yield outcomes, rho
        else:
            yield outcomes, applied([qml.matrix(op)], op, rho)

    for op in operations:
        branches = [new for branch in branches for new in after(op, *branch)]
    return sum(rho for _, rho in branches)


def recorded(function, *args):
    return qml.tape.make_qscript(function)(*args)


def success(function, *args):
    tape = recorded(function, *args)
    return unnormalised(tape.operations, tape.wires).trace().real


def density_matrix(tape, wires):
    rho = unnormalised(
        tape.operations, [*wires, *(each for each in tape.wires if each not in wires)]
    )
    size = 2 ** len(wires)
    rho = np.einsum("ikjk->ij", rho.reshape(size, len(rho) // size, size, -1))
    return rho / rho.trace()


def result(tape):
    """The expectation value or the probabilities that the tape asks for."""
    [measurement] = tape.measurements
    rho = density_matrix(tape, list(measurement.wires))
    if measurement.obs is None:
        return rho.diagonal().real
    return (rho @ qml.matrix(measurement.obs, measurement.wires)).trace().real


def value(function, *args):
    return result(recorded(function, *args))


def derivatives(function, x, step=1e-5):
    """Central differences of a plain function, with the axis of `x` last."""
    x = np.array(x, float)
    shifts = step * np.eye(x.size).reshape(-1, *x.shape)
    columns = [(function(x + shift) - function(x - shift)) / (2 * step) for shift in shifts]
    return np.moveaxis(columns, 0, -1).reshape(np.shape(columns[0]) + x.shape)


def gradient(function, x):
    return derivatives(lambda point: value(function, point), x)
