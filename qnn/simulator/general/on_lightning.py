"""One tape on `lightning.qubit`: exact, differentiated or sampled."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import measurements as mp
from pennylane.devices.preprocess import validate_device_wires
from pennylane.tape import QuantumScript

from qnn._arrays import is_traced, to_numpy
from qnn._internals import Tracing
from qnn.simulator import memory
from qnn.simulator.bases import Basis
from qnn.simulator.evolutions import batch_size
from qnn.simulator.general.adjoint import AdjointFunction
from qnn.simulator.general.amplitudes import Amplitudes
from qnn.simulator.general.lowering import Unsupported, lowered, observable, require_real
from qnn.simulator.general.native import LightningState, NativeCircuit
from qnn.simulator.general.sampling import ShotReader
from qnn.simulator.measurements import (
    Replacement,
    as_result,
    is_mean_of_terms,
    replaced,
    term_by_term,
    unchanged,
    with_observable,
)

AVERAGED = {mp.ExpectationMP, mp.VarianceMP, mp.ProbabilityMP}
_OF_THE_STATE = {mp.StateMP, mp.DensityMatrixMP, mp.PurityMP, mp.VnEntropyMP, mp.MutualInfoMP}
SAMPLED = {*AVERAGED, mp.SampleMP, mp.CountsMP}


class LightningTape:
    """Raises `Unsupported` if the tape is not for lightning.

    Args:
        tape: The circuit, with no measurement before its end.
        labels: Its wires, and any idle ones that it measures, in the order of "all wires".
        traced: What the frameworks are doing with its parameters, if anything.
    """

    def __init__(
        self, tape: QuantumScript, labels: Sequence[Hashable], traced: Tracing | None
    ) -> None:
        tape = _in_computational_basis(tape)
        self._shots, self._batch = tape.shots, batch_size(tape)
        kinds = {type(process) for process in tape.measurements}
        if not (labels and kinds) or self._batch == 0 or (traced and tape.shots):
            raise Unsupported
        if not kinds <= (SAMPLED if tape.shots else AVERAGED | _OF_THE_STATE):
            raise Unsupported
        self._forward = traced is not None and traced.forward
        # The framework then computes every measurement from the amplitudes.
        self._through_state = bool(traced and kinds & _OF_THE_STATE)
        self._circuit = NativeCircuit(tape.operations, labels, self._batch, traced is not None)
        if traced and not self._circuit.traced:
            raise Unsupported
        numbered = [_numbered(process, labels) for process in tape.measurements]
        tape = QuantumScript([], numbered, tape.shots)
        if not all(process.wires for process in numbered):
            # This spells out the wires of a measurement of all of them.
            [tape], _ = validate_device_wires(tape, qml.wires.Wires(range(len(labels))))
        tape, self._finish = replaced(tape, _for_shots if tape.shots else self._exact_form)
        self._measurements = tape.measurements
        if tape.shots:
            self._shot_reader = ShotReader(self._measurements)
            self._turns = {basis: lowered(basis.gates, False) for basis in self._shot_reader.bases}

    def _exact_form(self, process: Any) -> Replacement | None:
        """The measurement as those that lightning makes rightly and, if need be, differentiates."""
        kind, operator, traced = type(process), process.obs, bool(self._circuit.traced)
        if self._through_state and operator is not None and operator.pauli_rep is None:
            # PennyLane may measure it with SciPy, which no framework can follow.
            raise Unsupported
        if kind in _OF_THE_STATE or self._through_state:
            return None
        if kind is mp.ProbabilityMP:
            if operator is not None and operator.diagonalizing_gates():
                raise Unsupported
            return [qml.probs(wires=process.wires)], unchanged
        if operator is None or isinstance(operator, qml.ops.qubit.BasisStateProjector):
            return _from_probabilities(process)
        operator = observable(operator, self._circuit.n_wires)
        if kind is mp.ExpectationMP or not traced:
            return [kind(obs=operator)], unchanged
        square = observable(_squared(operator), self._circuit.n_wires)
        return [qml.expval(square), qml.expval(operator)], lambda second, mean: second - mean**2

    def peak_bytes(self) -> int:
        circuit, measurements = self._circuit, self._measurements
        operators = [process.obs for process in measurements if process.obs is not None]
        n_apart = sum(m.obs is None or m.obs.pauli_rep is None for m in measurements)
        several = circuit.traced and len(measurements) > 1
        sparse = self._through_state or any(map(AdjointFunction.is_sparse, measurements))
        states = memory.lightning_bytes(
            circuit.n_wires,
            sums=not self._shots and bool(several or any(o.arithmetic_depth for o in operators)),
            n_derived=max(n_apart + (n_apart < len(measurements)), 1) if circuit.traced else 0,
            sparse=sparse and bool(circuit.traced),
        )
        results = sum(memory.result_bytes(m, circuit.n_wires, self._shots) for m in measurements)
        if self._through_state:
            results *= memory.GROWTH_A_DERIVATIVE
        if self._shots:
            widest = max(len(basis.letters) for basis in self._shot_reader.bases)
            outcomes = len(self._shot_reader.bases) * self._shots.total_shots
            states += memory.TABLE_BYTES * (2**widest + outcomes)
        return states + results * circuit.n_rows

    def exact(self, interface: str, run_reference: Callable[[QuantumScript], Any]) -> Any:
        """The tape's result without shots, in the arrays of `interface`."""
        if self._through_state:
            amplitudes = Amplitudes(self._circuit, run_reference)
            return amplitudes.results(self._measurements, batched=self._batch is not None)
        if self._circuit.traced:
            function = AdjointFunction(
                self._circuit, self._measurements, self._batch, run_reference, self._forward
            )
            return self._finish([function.results()])
        results = self._joined([self._exact_row(each) for each in self._circuit.rows()])
        if interface != "numpy":
            results = [qml.math.asarray(result, like=interface) for result in results]
        return self._finish([as_result(results)])

    def _exact_row(self, operations: Sequence[Any]) -> list[Any]:
        state = LightningState(self._circuit.n_wires, operations)
        # Lightning gives Python's floats, and `default.qubit` NumPy's.
        return [np.asarray(state.measure(process))[()] for process in self._measurements]

    def sampled(self, rng: np.random.Generator) -> Any:
        """The tape's result with its shots."""
        rows = [self._sampled_row(operations, rng) for operations in self._circuit.rows()]
        entries = tuple(as_result(self._joined(entry)) for entry in zip(*rows, strict=True))
        return self._finish([entries if self._shots.has_partitioned_shots else entries[0]])

    def _sampled_row(self, operations: Sequence[Any], rng: np.random.Generator) -> list[list[Any]]:
        state = LightningState(self._circuit.n_wires, operations)

        def probabilities(basis: Basis) -> np.ndarray:
            more_follow = basis is not self._shot_reader.bases[-1]
            return state.probabilities(
                sorted(basis.letters), self._turns[basis], restore=more_follow
            )

        return self._shot_reader.results(probabilities, self._shots, rng)

    def _joined(self, rows: Sequence[Sequence[Any]]) -> Sequence[Any]:
        """Each measurement's results over the batch."""
        if self._batch is None:
            return rows[0]
        columns = zip(*rows, strict=True)
        return [list(each) if isinstance(each[0], dict) else np.array(each) for each in columns]


def _in_computational_basis(tape: QuantumScript) -> QuantumScript:
    """Exact probabilities in another basis, if measured alone, as gates and plain probabilities."""
    if tape.shots or [type(each) for each in tape.measurements] != [mp.ProbabilityMP]:
        return tape
    [process] = tape.measurements
    if process.obs is None or any(map(is_traced, process.obs.data)):
        return tape
    operations = [*tape.operations, *process.diagonalizing_gates()]
    return tape.copy(operations=operations, measurements=[qml.probs(wires=process.wires)])


def _numbered(process: Any, labels: Sequence[Hashable]) -> Any:
    """The measurement on the wires from 0 up."""
    if any(type(label) is not int or label != number for number, label in enumerate(labels)):
        process = process.map_wires({label: number for number, label in enumerate(labels)})
    return process


def _for_shots(process: Any) -> Replacement | None:
    operator = process.obs
    if operator is None:
        return None
    if operator.batch_size is not None or not operator.wires or any(map(is_traced, operator.data)):
        raise Unsupported
    require_real(operator)
    if is_mean_of_terms(process) and operator.pauli_rep is None:
        parts, total = term_by_term(process)
        return [_in_numpy(part) for part in parts], total
    return [_in_numpy(process)], unchanged


def _in_numpy(process: Any) -> Any:
    if qml.math.get_interface(*process.obs.data) == "numpy":
        return process
    data = [to_numpy(value) for value in process.obs.data]
    return with_observable(process, qml.ops.functions.bind_new_parameters(process.obs, data))


def _from_probabilities(process: Any) -> Replacement:
    """The mean or variance of a value for each outcome, as of a projector or a measured bit."""
    if process.obs is not None and is_traced(process.obs.data[0]):
        raise Unsupported
    values = to_numpy(process.eigvals()).astype(float)

    def moment(probabilities: Any) -> Any:
        outcomes = qml.math.cast_like(qml.math.convert_like(values, probabilities), probabilities)
        mean = probabilities @ outcomes
        return mean if type(process) is mp.ExpectationMP else probabilities @ outcomes**2 - mean**2

    return [qml.probs(wires=process.wires)], moment


def _squared(operator: Any) -> Any:
    if isinstance(operator, qml.SparseHamiltonian):
        return qml.SparseHamiltonian(
            operator.sparse_matrix() @ operator.sparse_matrix(), operator.wires
        )
    if operator.pauli_rep is None:
        return qml.prod(operator, operator)
    square = operator.pauli_rep @ operator.pauli_rep
    real = {word: np.real(weight) for word, weight in square.items() if np.real(weight)}
    return qml.pauli.PauliSentence(real).operation(operator.wires)
