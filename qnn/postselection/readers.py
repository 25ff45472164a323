"""Ask a device for a measurement together with the flags, and keep the part that succeeded."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import measurements as kinds
from pennylane.measurements import MeasurementProcess

from qnn import _arrays, _bits
from qnn.devices.survivors import note_survivors
from qnn.errors import NoSurvivorsError
from qnn.postselection.deferral import Deferral
from qnn.simulator.tallies import count_bits

SAMPLED = (kinds.CountsMP, kinds.SampleMP)
AVERAGED = (kinds.ExpectationMP, kinds.VarianceMP, kinds.ProbabilityMP)
# `density_matrix` is a kind of StateMP.
OF_STATES = (kinds.StateMP, kinds.PurityMP, kinds.VnEntropyMP, kinds.MutualInfoMP)
# Rounding leaves an impossible outcome about this likely.
IMPOSSIBLE = 1e-28
# A simulator reruns a circuit up to this wide, to tell a user its success rate.
MAX_DIAGNOSED_QUBITS = 20
NOT_PROBABILITIES = (
    "The tapes of defer_postselection must be run as they are, since their results are divided. "
    "Apply other transforms before it. For a gradient, give qml.execute a diff_method, and use "
    "qml.grad, qml.jacobian, torch or jax."
)

# From wires to a measurement, and the function that turns its result into their probabilities.
ProbabilitiesOf = Callable[[Any], tuple[MeasurementProcess, Callable[[Any], Any]]]


class SuccessMP(kinds.ProbabilityMP):
    """Asks for the probability that every postselection succeeds. Its wires do not matter."""


def probabilities_of(wires: Any, mixed: bool) -> tuple[MeasurementProcess, Callable[[Any], Any]]:
    """A measurement, and the function that turns its result into the probabilities of `wires`."""
    if not mixed:
        return qml.probs(wires=wires), lambda result: result
    # PennyLane's probs of a density matrix takes square roots, whose gradient at 0 is NaN.
    return qml.density_matrix(wires), _diagonal


def _diagonal(matrix: Any) -> Any:
    states = np.arange(matrix.shape[-1])
    return qml.math.real(matrix[..., states, states])


class Reader:
    """Turns the result of the measurement `joint` into the postselected result of `part`."""

    joint: MeasurementProcess

    def __init__(self, part: MeasurementProcess, deferral: Deferral) -> None:
        self.part, self.deferral = part, deferral
        bits = {wire: deferral.known_bit(wire) for wire in part.wires}
        self.known = {wire: bit for wire, bit in bits.items() if bit is not None}
        self.unknown = [wire for wire in part.wires if wire not in self.known]
        self.flags = list(deferral.flags)

    def __call__(self, result: Any, shots: int | None) -> Any:
        raise NotImplementedError

    def _successful(self, values: Any) -> Any:
        """Of values over some wires and then the flags, those in which the flags are right."""
        by_flags = values.reshape((*values.shape[:-1], -1, 2 ** len(self.flags)))
        return by_flags[..., _index(self.deferral.flags.values())]

    def _with_known_wires(self, values: Any) -> Any:
        """Values over the unknown wires, spread over all wires of `part` with zeros between."""
        if not self.known:
            return values
        shape = (2,) * len(self.part.wires)
        places = tuple(self.known.get(wire, slice(None)) for wire in self.part.wires)
        sources, possible = np.zeros(shape, int), np.zeros(shape)
        sources[places] = np.arange(values.shape[-1]).reshape((2,) * len(self.unknown))
        possible[places] = 1
        return values[..., sources.ravel()] * _arrays.like(possible.ravel(), values)

    def _require_survivors(self, success: np.ndarray, shots: int | None) -> None:
        note_survivors(success.sum(), success.size)
        if (success > IMPOSSIBLE).all():
            return
        if not shots:
            raise NoSurvivorsError("The postselected outcome has probability 0.")
        raise NoSurvivorsError.after(shots, _exact_success(self.deferral))


class SampleReader(Reader):
    """For `sample` and `counts`: drops the failed shots."""

    def __init__(self, part: MeasurementProcess, deferral: Deferral) -> None:
        super().__init__(part, deferral)
        self.joint = qml.sample(wires=self.unknown + self.flags)

    def __call__(self, result: Any, shots: int | None) -> Any:
        samples = _arrays.concrete(result)
        if samples is None:
            raise ValueError(
                "The number of shots that pass postselection is not known in advance, so sample "
                "and counts cannot run under jax.jit or vmap. Call the QNode outside of those, "
                "or return expval, var or probs."
            )
        if samples.ndim == 3:
            return [self(row, shots) for row in samples]
        n_unknown = len(self.unknown)
        samples = samples.reshape(-1, len(self.joint.wires))
        passed = (samples[:, n_unknown:] == list(self.deferral.flags.values())).all(axis=1)
        self._require_survivors(passed.mean(), shots)
        known = np.tile(np.array(list(self.known.values()), samples.dtype), (passed.sum(), 1))
        kept = np.hstack([samples[passed, :n_unknown], known])
        order = qml.wires.Wires([*self.unknown, *self.known])
        if isinstance(self.part, kinds.CountsMP) and _reads_bits(self.part):
            return count_bits(kept[:, order.indices(self.part.wires)], None, self.part.all_outcomes)
        return self.part.process_samples(kept, order)


class RatioReader(Reader):
    """For `probs`, `expval` and `var`: divides P(outcome and success) by P(success)."""

    def __init__(self, part: MeasurementProcess, deferral: Deferral, ask: ProbabilitiesOf) -> None:
        super().__init__(part, deferral)
        self.joint, self._probabilities = ask(self.unknown + self.flags)

    def __call__(self, result: Any, shots: int | None) -> Any:
        if isinstance(result, tuple) or result.shape[-1:] != (2 ** len(self.joint.wires),):
            raise ValueError(NOT_PROBABILITIES)
        joint = self._probabilities(result)
        kept = self._successful(joint)
        success = kept.sum(-1)
        _arrays.inspect(partial(self._check, shots=shots), success, joint.sum(-1))
        if isinstance(self.part, SuccessMP):
            return success
        probabilities = self._with_known_wires(kept / success[..., None])
        if isinstance(self.part, kinds.ProbabilityMP):
            return probabilities
        values = qml.math.real(self.part.eigvals())
        if qml.math.get_interface(values) == "numpy":
            values = _arrays.like(values, joint)
        mean = (probabilities * values).sum(-1)
        if isinstance(self.part, kinds.ExpectationMP):
            return mean
        return (probabilities * values**2).sum(-1) - mean**2

    def _check(self, success: np.ndarray, total: np.ndarray, shots: int | None) -> None:
        # Loose enough for single precision, and for readout mitigation.
        if (np.abs(total - 1) > 1e-3).any():
            raise ValueError(NOT_PROBABILITIES)
        if not isinstance(self.part, SuccessMP):
            self._require_survivors(success, shots)


class StateReader(Reader):
    """For `state`, `density_matrix` and the entropies: projects the state and normalises it.

    The device is asked for its whole state, since a density matrix over the flags could be
    far larger.
    """

    def __init__(
        self, part: MeasurementProcess, deferral: Deferral, device_wires: Sequence[Hashable]
    ) -> None:
        super().__init__(part, deferral)
        circuit = qml.tape.QuantumScript(deferral.operations, deferral.measurements)
        self._batched = circuit.batch_size is not None
        wires = dict.fromkeys([*self.unknown, *circuit.wires, *device_wires])
        order = [wire for wire in wires if deferral.known_bit(wire) is None] + self.flags
        self.joint = kinds.StateMP(wires=qml.wires.Wires(order))

    def __call__(self, result: Any, shots: int | None) -> Any:
        batch, size = result.shape[: self._batched], 2 ** len(self.unknown)
        kept = self._successful(result)
        if result.ndim == len(batch) + 2:
            kept = _transposed(self._successful(_transposed(kept)))
            rest = kept.shape[-1] // size
            blocks = kept.reshape((*batch, size, rest, size, rest))
            matrix = sum(blocks[..., index, :, index] for index in range(rest))
        elif type(self.part) is kinds.StateMP:
            # Any other wire is idle, and so in |0⟩.
            vector = kept.reshape((*batch, size, -1))[..., 0]
            success = qml.math.real(vector * qml.math.conj(vector)).sum(-1)
            _arrays.inspect(partial(self._require_survivors, shots=shots), success)
            return self._with_known_wires(vector / qml.math.sqrt(success)[..., None])
        else:
            columns = kept.reshape((*batch, size, -1))
            matrix = columns @ qml.math.conj(_transposed(columns))
        return self._of_density_matrix(matrix, shots)

    def _of_density_matrix(self, matrix: Any, shots: int | None) -> Any:
        success = _diagonal(matrix).sum(-1)
        _arrays.inspect(partial(self._require_survivors, shots=shots), success)
        matrix = self._with_known_wires(matrix / success[..., None, None])
        matrix = _transposed(self._with_known_wires(_transposed(matrix)))
        if isinstance(self.part, kinds.StateMP):
            return matrix
        # PennyLane's entropies take their wires' labels for positions.
        numbered = self.part.map_wires({wire: index for index, wire in enumerate(self.part.wires)})
        return numbered.process_density_matrix(matrix, numbered.wires)


def _reads_bits(part: MeasurementProcess) -> bool:
    return part.obs is None and part.mv is None and part.eigvals() is None


def _transposed(matrices: Any) -> Any:
    return qml.math.swapaxes(matrices, -1, -2)


def _index(bits: Any) -> int:
    return int(_bits.to_indices(np.array(list(bits), int)))


def _exact_success(deferral: Deferral) -> float | None:
    """The lowest success rate in a batch, if a simulator can find it quickly."""
    tape = qml.tape.QuantumScript(deferral.operations, [qml.probs(wires=list(deferral.flags))])
    noisy = any(isinstance(op, qml.operation.Channel) for op in tape)
    # A simulator gives each measurement in mid-circuit a wire.
    n_wires = tape.num_wires + sum(isinstance(op, qml.ops.MidMeasure) for op in tape)
    traced = any(map(qml.math.is_abstract, tape.get_parameters(trainable_only=False)))
    if traced or n_wires * (2 if noisy else 1) > MAX_DIAGNOSED_QUBITS:
        return None
    tapes, _ = qml.transforms.convert_to_numpy_parameters(tape)
    device = qml.device("default.mixed" if noisy else "default.qubit", seed=0)
    return qml.execute(tapes, device)[0][..., _index(deferral.flags.values())].min()
