"""Sort a circuit's steps into blocks of wires, and into layers of phases and mixers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from qnn.simulator.tapes.gates import CNOT, MOST_WIRES, Gate, Phases, Step, as_gate


def _parity_network(steps: Sequence[Step], start: int) -> tuple[list[Step], int] | None:
    """From a CNOT to where the CNOTs have undone each other: the same without them, and its end."""
    # The wires whose parity each displaced wire now holds.
    holds: dict[int, int] = {}
    touched: set[int] = set()
    aside: list[Step] = []
    phases: list[Step] = []
    for index in range(start, len(steps)):
        step = steps[index]
        if isinstance(step, Phases):
            words = list(step.words)
            for wire, parity in holds.items():
                for term, word in enumerate(step.words):
                    words[term] ^= (parity ^ 1 << wire) * (word >> wire & 1)
            wires = tuple(w for w in touched.union(step.wires) if any(v >> w & 1 for v in words))
            phases.append(step._replace(words=tuple(words), wires=wires))
        elif step.kind is CNOT:
            control, target = step.wires
            holds[target] = holds.get(target, 1 << target) ^ holds.get(control, 1 << control)
            if holds[target] == 1 << target:
                del holds[target]
            if not holds:
                return aside + phases, index + 1
        elif touched.isdisjoint(step.wires):
            aside.append(step)
            continue
        else:
            return None
        touched.update(step.wires)
    return None


def without_parity_networks(steps: Sequence[Step]) -> list[Step]:
    """Turn CNOT-RZ-CNOT, and every longer ladder or network of the kind, into Z words."""
    kept: list[Step] = []
    index = 0
    while index < len(steps):
        step = steps[index]
        network = _parity_network(steps, index) if step[0] is CNOT else None
        more, index = network or ([step], index + 1)
        kept += more
    return kept


def find_blocks(joins: Iterable[tuple[int, ...]], n_wires: int) -> list[tuple[int, ...]]:
    """The sets of wires that `joins` connect, in the order of their first wires."""
    block_of: list[tuple[int, ...]] = [(wire,) for wire in range(n_wires)]
    for wires in {wires for wires in joins if len(wires) > 1}:
        joined = tuple(sorted({other for wire in wires for other in block_of[wire]}))
        for wire in joined:
            block_of[wire] = joined
    return sorted(set(block_of))


class Layer(NamedTuple):
    """Phases, and then the gates of each block. The first layer has no phases: it prepares."""

    phases: list[Phases]
    gates: dict[int, list[Gate]]


def find_layers(steps: Sequence[Step], blocks: list[tuple[int, ...]]) -> list[Layer]:
    """Put each step in the earliest layer that its wires allow.

    Phases inside one block and between two of its gates, as in RY-RZ-RY, count as its gates.
    """
    block_of = {wire: index for index, block in enumerate(blocks) for wire in block}
    spans = [{block_of[wire] for wire in step.wires} for step in steps]
    coupled = set().union(*(span for span in spans if len(span) > 1))
    layers = [Layer([], defaultdict(list))]
    # Stage 2j − 1 is the phases of layer j, and stage 2j its gates.
    stages = [0] * len(block_of)
    # For a block whose last step was a gate: its own phases since then.
    waiting: dict[int, list[Phases]] = {block: [] for block in range(len(blocks))}

    def place(step: Step, block: int = 0) -> None:
        stage = max([stages[wire] for wire in step.wires], default=0)
        if isinstance(step, Phases):
            stage |= 1
        elif block in coupled or step.kind.prepares:
            stage += stage % 2
        else:
            # A block that nothing couples keeps pace with the rest, so its start stays plain.
            stage = 2 * len(layers) - 2
        for wire in step.wires:
            stages[wire] = stage
        if stage > 2 * len(layers) - 2:
            layers.append(Layer([], defaultdict(list)))
        if isinstance(step, Phases):
            layers[(stage + 1) // 2].phases.append(step)
        else:
            layers[stage // 2].gates[block].append(step)

    for step, span in zip(steps, spans, strict=True):
        block = next(iter(span), -1)
        if isinstance(step, Gate):
            for phases in waiting.get(block, ()):
                place(as_gate(phases), block)
            waiting[block] = []
            place(step, block)
        elif len(span) == 1 and block in waiting and len(step.wires) <= MOST_WIRES:
            waiting[block].append(step)
        else:
            for block in span:
                for phases in waiting.pop(block, ()):
                    place(phases)
            place(step)
    for left in waiting.values():
        for phases in left:
            place(phases)
    return layers
