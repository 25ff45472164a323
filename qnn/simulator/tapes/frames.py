"""See through Clifford gates that stand on both sides of a rotation and undo each other.

CNOT-CRX-CNOT is a rotation about XX + YY, and X gates around a control change its value. Alone,
such a gate would break the mixer's constraint.
"""

from functools import lru_cache

import numpy as np
from scipy.linalg import hadamard

from qnn.simulator.tapes.gates import (
    MOST_WIRES,
    NEGLIGIBLE,
    Element,
    Gate,
    PairRotation,
    Phases,
    Unitary,
    as_gate,
    gathered,
    mask,
    pairs_of,
)

# A frame has a gate on each wire at most, and this many more. Longer runs are no frames.
_MOST_NESTED = 8
_X = np.array([[0, 1], [1, 0]])


@lru_cache(maxsize=1024)
def _image(gate: Unitary, flip: int, word: int) -> tuple[int, int, complex] | None:
    """U·X(flip)·Z(word)·U† as a new flip, word and factor, if it is one Pauli word."""
    matrix = gate.matrix(1.0)
    states, signs = np.arange(len(matrix)), hadamard(len(matrix))
    image = (matrix[:, states ^ flip] * signs[word]) @ matrix.conj().T
    new_flip = int(np.abs(image[:, 0]).argmax())
    weights = signs @ image[states ^ new_flip, states] / len(matrix)
    new_word = int(np.abs(weights).argmax())
    factor = complex(weights[new_word].round())
    error = np.abs(image[states ^ new_flip, states] - factor * signs[new_word]).max()
    rest = np.abs(image).sum() / len(matrix) - 1
    return (new_flip, new_word, factor) if factor and max(error, rest) < NEGLIGIBLE else None


def _conjugated(element: Element, frame: list[Gate]) -> Gate | None:
    """The element moved past the gates of `frame`, which is listed from the last in time."""
    wires, pairs = element.wires, pairs_of(element)
    if isinstance(element, Phases):
        terms = [(0, w, complex(c)) for w, c in zip(element.words, element.weights, strict=True)]
        controls = values = 0
    elif pairs:
        unit = element.factor * (1j if pairs.about_y else 1)
        weighted = zip(pairs.words, pairs.weights, strict=True)
        terms = [(mask(wires, pairs.flip), mask(wires, word), unit * c) for word, c in weighted]
        controls, values = mask(wires, pairs.controls), mask(wires, pairs.control_values)
    else:
        return None
    for action, own, _, _ in reversed(frame):
        assert isinstance(action, Unitary)
        if controls & mask(own):
            if not np.array_equal(action.parts, [_X]):
                return None
            values ^= mask(own)
        for index, (flip, word, weight) in enumerate(terms):
            if not (image := _image(action, gathered(flip, own), gathered(word, own))):
                return None
            flip, word = (old & ~mask(own) for old in (flip, word))
            terms[index] = flip | mask(own, image[0]), word | mask(own, image[1]), weight * image[2]
    kinds = {(flip, bool(weight.imag)) for flip, _, weight in terms}
    flip, about_y = kinds.pop() if len(kinds) == 1 else (0, False)
    if not flip:
        return None
    used = [flip, controls, *(word for _, word, _ in terms)]
    wires = tuple(w for w in range(max(used).bit_length()) if any(m >> w & 1 for m in used))
    rotation = PairRotation(
        gathered(flip, wires),
        about_y,
        tuple(gathered(word, wires) for _, word, _ in terms),
        tuple(weight.imag if about_y else weight.real for _, _, weight in terms),
        gathered(controls, wires),
        gathered(values, wires),
    )
    return Gate(rotation, wires, element.slot)


def _undoes(first: Gate, second: Gate) -> bool:
    assert isinstance(first.action, Unitary) and isinstance(second.action, Unitary)
    if first.wires != second.wires:
        return False
    product = first.action.matrix(1.0) @ second.action.matrix(1.0)
    return bool(np.abs(product - np.eye(len(product))).max() < NEGLIGIBLE)


def without_frames(own: dict[int, Element], wires: set[int], stop: int) -> dict[int, Element]:
    """A block's elements by position, less the frames that end after the position `stop`.

    It works from the end, since the gates that prepare a state are never undone.
    """
    result, changes = own.copy(), dict[int, Gate | None]()
    frame: list[Gate] = []
    for position, element in reversed(own.items()):
        if (position < stop and not frame) or len(frame) > len(wires) + _MOST_NESTED:
            break
        inside = wires.issuperset(element.wires)
        touching = [i for i, gate in enumerate(frame) if set(gate.wires) & set(element.wires)]
        if inside and not element.slot and len(element.wires) <= MOST_WIRES:
            gate = as_gate(element) if isinstance(element, Phases) else element
            if not isinstance(gate.action, Unitary):
                break
            if touching and _undoes(gate, frame[touching[-1]]):
                del frame[touching[-1]]
            else:
                frame.append(gate)
            changes[position] = None
        elif touching:
            if not (moved := _conjugated(element, frame) if inside else None):
                break
            changes[position] = moved
        if not frame:
            for changed, new in changes.items():
                if new:
                    result[changed] = new
                else:
                    del result[changed]
            changes.clear()
    return result
