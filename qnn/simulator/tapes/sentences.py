"""Read sums of Pauli words: those that a circuit evolves under, and those that it measures."""

from collections.abc import Callable, Hashable, Iterable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from qnn._arrays import interface, is_traced, to_numpy
from qnn.simulator.kernels import paulis
from qnn.simulator.tapes import gates
from qnn.simulator.tapes.gates import MOST_WIRES, Element, Gate, Phases, Reading, Unfit
from qnn.simulator.tapes.layers import find_blocks

Numbers = dict[Hashable, int]
_MOST_REMEMBERED = 256
_REMEMBERED: dict[Hashable, tuple[Any, ...]] = {}


class PauliSum(NamedTuple):
    """An observable with X or Y in it, as `paulis.Observables.apply` takes it."""

    terms: np.ndarray
    weights: np.ndarray
    flipped: int


def _remembered[Result](
    sentence: Any, key: Hashable, state: Any, read: Callable[[], Result]
) -> Result:
    """What `read` gave before for this very sentence and key, unless it or `state` changed."""
    key, now = (id(sentence), key), (list(sentence), list(sentence.values()), state)
    old = _REMEMBERED.get(key)
    # Lists compare by identity first, so the same coefficients are not looked into.
    if old and old[1] == now:
        return old[2]
    result = read()
    if len(_REMEMBERED) >= _MOST_REMEMBERED:
        _REMEMBERED.clear()
    if result:
        # Holding the sentence keeps its id from being reused.
        _REMEMBERED[key] = sentence, now, result
    return result


def commute(words: Iterable[Any]) -> bool:
    return all(a.commutes_with(b) for a, b in combinations(words, 2))


def _real_weights(sentence: Any) -> tuple[float, ...]:
    """The coefficients of a Pauli sentence, which must be real and constant."""
    if any(map(is_traced, sentence.values())):
        raise Unfit("a coefficient of an operator is differentiated or compiled")
    weights = np.array([to_numpy(weight) for weight in sentence.values()])
    if weights.ndim != 1 or np.any(weights.imag):
        raise Unfit("the coefficients of an operator are not real numbers")
    return tuple(weights.real.astype(float).tolist())


def wires_of(labels: Iterable[Hashable], number: Numbers) -> tuple[int, ...]:
    try:
        return tuple([number[label] for label in labels])
    except KeyError:
        raise Unfit("a decomposition uses wires of its own") from None


def z_sum(sentence: Any, number: Numbers) -> Phases | None:
    """A Pauli sentence as phases, if it is diagonal."""
    if any(letter != "Z" for word in sentence for letter in word.values()):
        return None
    wires = tuple(sorted(wires_of({label for word in sentence for label in word}, number)))
    words = tuple([sum([1 << number[label] for label in word]) for word in sentence])
    return Phases(words, _real_weights(sentence), wires)


def pauli_sum(sentence: Any, number: Numbers) -> PauliSum:
    if len(number) > paulis.MOST_WIRES:
        raise Unfit(f"X or Y is measured among over {paulis.MOST_WIRES} wires")
    rows, flipped = [], 0
    for word, weight in zip(sentence, _real_weights(sentence), strict=True):
        pairs = gates.pauli_pairs("".join(word.values()), wires_of(word, number))
        rows.append((pairs.flip, pairs.about_y, pairs.words[0], weight * pairs.weights[0]))
        flipped |= pairs.flip
    rows.sort()
    terms = np.array([row[:3] for row in rows], dtype=np.uint64).reshape(-1, 3)
    return PauliSum(terms, np.array([row[3] for row in rows]), flipped)


def observable(sentence: Any, labels: tuple[Hashable, ...], number: Numbers) -> Phases | PauliSum:
    """A measured sentence. `number` is the place of each of the circuit's `labels`."""
    return _remembered(
        sentence, labels, None, lambda: z_sum(sentence, number) or pauli_sum(sentence, number)
    )


def evolution(operation: Any, labels: tuple[Hashable, ...], number: Numbers) -> Reading | Any:
    """A layer of `qml.qaoa`, which is one Trotter step, or a `qml.evolve`, as its elements.

    If its coefficients are traced, the result is the operation to decompose in its place.
    """
    trotter = type(operation) is qml.ApproxTimeEvolution
    hamiltonian = operation.hyperparameters["hamiltonian" if trotter else "base"]
    repeats = operation.hyperparameters["n"] if trotter else 1
    data = operation.data[:-1] if trotter else hamiltonian.data
    state = None
    if any(interface(example) == "torch" for example in {type(c): c for c in data}.values()):
        # An operator computes its Pauli sum once, and a tensor may since have changed in place.
        if any(map(is_traced, data)):
            return _with_hamiltonian(operation, _rebuilt(hamiltonian, data))
        state = [to_numpy(value).tolist() if hasattr(value, "shape") else value for value in data]

    def read() -> Reading | None:
        sentence = (hamiltonian if state is None else _rebuilt(hamiltonian, state)).pauli_rep
        if any(map(is_traced, sentence.values())):
            return None
        # A Trotter step leaves out the identity, and with it a global phase.
        weighted = zip(sentence, _real_weights(sentence), strict=True)
        terms = {word: weight / repeats for word, weight in weighted if word or not trotter}
        if whole := z_sum(terms, number):
            elements: list[Element] = [whole]
        elif trotter or commute(terms):
            elements = [_word(word, weight, number) for word, weight in terms.items()]
        else:
            elements = _exact_exponential(terms, number)
        return gates.reading(tuple(elements * repeats))

    return _remembered(hamiltonian.pauli_rep, (labels, trotter, repeats), state, read) or operation


def _rebuilt(hamiltonian: Any, coefficients: Any) -> Any:
    return qml.ops.functions.bind_new_parameters(hamiltonian, coefficients)


def _with_hamiltonian(operation: Any, hamiltonian: Any) -> Any:
    if type(operation) is qml.ApproxTimeEvolution:
        steps = operation.hyperparameters["n"]
        return qml.ApproxTimeEvolution(hamiltonian, operation.data[-1], steps)
    return qml.ops.Evolution(hamiltonian, operation.data[-1])


def _word(word: Any, weight: float, number: Numbers) -> Element:
    return gates.pauli_element("".join(word.values()), wires_of(word, number), weight)


def _exact_exponential(terms: dict[Any, float], number: Numbers) -> list[Element]:
    """The exponential of a sum, as one gate for each set of wires that its words join."""
    elements = [_word(word, weight, number) for word, weight in terms.items() if not word]
    labels = list(number)
    for wires in find_blocks((wires_of(word, number) for word in terms), len(labels)):
        if len(wires) > MOST_WIRES:
            raise Unfit(f"terms that do not commute join more than {MOST_WIRES} wires")
        inside = tuple(
            ("".join(word[labels[wire]] for wire in wires), weight)
            for word, weight in terms.items()
            if not set(wires).isdisjoint(wires_of(word, number))
        )
        if inside:
            elements.append(Gate(gates.sum_rotation(inside), wires))
    return elements


def with_constants(operation: Any, controlled: bool = False) -> Any:
    """The operation, with the phase of each Trotter step's constant wherever it is controlled.

    PennyLane leaves that phase out as a global one, which under a control it is not. If there is
    nothing to mend, the result is the operation itself.
    """
    if type(operation) is qml.ApproxTimeEvolution:
        sentence = operation.hyperparameters["hamiltonian"].pauli_rep
        constant = sentence.get(qml.pauli.PauliWord({})) if controlled else None
        if constant is None:
            return operation
        rest = qml.pauli.PauliSentence({word: weight for word, weight in sentence.items() if word})
        phase = qml.GlobalPhase(qml.math.real(constant) * operation.data[-1])
        return qml.prod(phase, _with_hamiltonian(operation, rest.operation())) if rest else phase
    if isinstance(operation, qml.ops.Prod):
        parts = [with_constants(part, controlled) for part in operation]
        same = all(new is old for new, old in zip(parts, operation, strict=True))
        return operation if same else qml.prod(*parts)
    if not isinstance(operation, qml.ops.Controlled | qml.ops.Adjoint | qml.ops.Pow):
        return operation
    base = with_constants(operation.base, controlled or isinstance(operation, qml.ops.Controlled))
    if base is operation.base:
        return operation
    if isinstance(operation, qml.ops.Controlled):
        return qml.ctrl(base, operation.control_wires, operation.control_values)
    return qml.pow(base, operation.z) if isinstance(operation, qml.ops.Pow) else qml.adjoint(base)
