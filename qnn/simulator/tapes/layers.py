"""Sort a circuit's elements into blocks of wires, and into layers of phases and mixers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from qnn.simulator.tapes.gates import CNOT, MOST_WIRES, Element, Gate, Phases, SparseState, as_gate


def _parity_network(elements: Sequence[Element], start: int) -> tuple[list[Element], int] | None:
    """From a CNOT to where the CNOTs have undone each other: the same without them, and its end."""
    # The wires whose parity each displaced wire now holds.
    holds: dict[int, int] = {}
    touched: set[int] = set()
    aside: list[Element] = []
    phases: list[Element] = []
    for index in range(start, len(elements)):
        element = elements[index]
        if isinstance(element, Phases):
            words = list(element.words)
            for wire, parity in holds.items():
                for term, word in enumerate(element.words):
                    words[term] ^= (parity ^ 1 << wire) * (word >> wire & 1)
            wires = tuple(w for w in touched.union(element.wires) if any(v >> w & 1 for v in words))
            phases.append(element._replace(words=tuple(words), wires=wires))
        elif element.action is CNOT:
            control, target = element.wires
            holds[target] = holds.get(target, 1 << target) ^ holds.get(control, 1 << control)
            if holds[target] == 1 << target:
                del holds[target]
            if not holds:
                return aside + phases, index + 1
        elif touched.isdisjoint(element.wires):
            aside.append(element)
            continue
        else:
            return None
        touched.update(element.wires)
    return None


def without_parity_networks(elements: Sequence[Element]) -> list[Element]:
    """Turn CNOT-RZ-CNOT, and every longer ladder or network of the kind, into Z words."""
    kept: list[Element] = []
    index = 0
    while index < len(elements):
        element = elements[index]
        network = _parity_network(elements, index) if element[0] is CNOT else None
        more, index = network or ([element], index + 1)
        kept += more
    return kept


def find_blocks(joins: Iterable[tuple[int, ...]], n_wires: int) -> list[tuple[int, ...]]:
    """The sets of wires that `joins` connect, in the order of their first wires."""
    block_of: list[tuple[int, ...]] = [(wire,) for wire in range(n_wires)]
    for wires in {wires for wires in joins if len(wires) > 1}:
        if all(block_of[wire] is block_of[wires[0]] for wire in wires):
            continue
        joined = tuple(sorted({other for wire in wires for other in block_of[wire]}))
        for wire in joined:
            block_of[wire] = joined
    return sorted(set(block_of))


class Layer(NamedTuple):
    """Phases, and then the gates of each block. The first layer has no phases: it prepares."""

    phases: list[Phases]
    gates: dict[int, list[Gate]]


def find_layers(
    elements: Sequence[Element], blocks: list[tuple[int, ...]], sparse: Collection[int]
) -> list[Layer]:
    """Put each element in the earliest layer that its wires allow.

    Phases inside one block and between two of its gates, as in RY-RZ-RY, count as its gates,
    unless the block is one of the `sparse`.
    """
    block_of = {wire: index for index, block in enumerate(blocks) for wire in block}
    spans = [{block_of[wire] for wire in element.wires} for element in elements]
    coupled = set(sparse).union(*(span for span in spans if len(span) > 1))
    layers = [Layer([], defaultdict(list))]
    # Stage 2j − 1 is the phases of layer j, and stage 2j its gates.
    stages = [0] * len(block_of)
    # For a block whose last element was a gate: its own phases since then.
    waiting: dict[int, list[Phases]] = {b: [] for b in range(len(blocks)) if b not in sparse}

    def place(element: Element, block: int = 0) -> None:
        stage = max([stages[wire] for wire in element.wires], default=0)
        if isinstance(element, Phases):
            stage += 1 - stage % 2
        elif block in coupled or isinstance(element.action, SparseState):
            stage += stage % 2
        else:
            # A block that nothing couples keeps pace with the rest, so its start stays plain.
            stage = 2 * len(layers) - 2
        for wire in element.wires:
            stages[wire] = stage
        if stage > 2 * len(layers) - 2:
            layers.append(Layer([], defaultdict(list)))
        if isinstance(element, Phases):
            layers[(stage + 1) // 2].phases.append(element)
        else:
            layers[stage // 2].gates[block].append(element)

    for element, span in zip(elements, spans, strict=True):
        block = next(iter(span), -1)
        if isinstance(element, Gate):
            for phases in waiting.get(block, ()):
                place(as_gate(phases), block)
            if block not in sparse:
                waiting[block] = []
            place(element, block)
        elif len(span) == 1 and block in waiting and len(element.wires) <= MOST_WIRES:
            waiting[block].append(element)
        else:
            for block in span:
                for phases in waiting.pop(block, ()):
                    place(phases)
            place(element)
    for left in waiting.values():
        for phases in left:
            place(phases)
    return layers
