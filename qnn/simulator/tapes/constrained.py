"""Read a block of wires as a fixed preparation, and then mixers that keep a constraint.

Neighbouring rotations that flip the same wires fuse into one rotation of pairs of basis states, at
a rate that depends on the pair and is often 0. XX + YY, the terms of `bit_flip_mixer` and of
`cycle_mixer`, controlled rotations and the excitation gates are all of this kind.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from qnn.simulator.tapes import subspace
from qnn.simulator.tapes.frames import without_frames
from qnn.simulator.tapes.gates import (
    MOST_WIRES,
    Element,
    Gate,
    PairRotation,
    Phases,
    Unfit,
    as_gate,
    mask,
    pairs_of,
)
from qnn.simulator.tapes.subspace import Fused, Subspace

# Two terms are equal if their ratios to the largest agree to this many decimals.
_RATIO_DECIMALS = 14


class Rotation(NamedTuple):
    """Some fused gates: what they do, the slot of each of its angles, and where the gates were."""

    fused: Fused
    slots: tuple[int, ...]
    positions: list[int]


def _pattern(fused: Fused, angles: list[float]) -> tuple[float, ...]:
    """Stand-ins for a rotation's angles, which keep only which terms are equal or opposite.

    Those are what make a pair rest. The rest of the angles' detail changes on every call, and would
    have the subspace worked out anew.
    """
    terms = [angle * scale for angle, scale in zip(angles, fused.scales, strict=True)]
    largest, stand_ins, pattern = max(map(abs, terms)), dict[float, float](), []
    for term, scale in zip(terms, fused.scales, strict=True):
        if size := term and round(abs(term) / largest, _RATIO_DECIMALS):
            # No sum of multiples of these exponentials is 0.
            new = math.copysign(math.exp(1 / (len(stand_ins) + 1)), term)
            pattern.append(stand_ins.setdefault(size, new) * math.copysign(1 / scale, term))
        else:
            pattern.append(0.0)
    return tuple(pattern)


def _moves_at(
    fixed: Sequence[subspace.Move],
    of_many_angles: Sequence[tuple[Fused, tuple[int, ...]]],
    values: Sequence[float],
) -> tuple[subspace.Move, ...]:
    """The distinct ways in which a block's rotations move states, at these angles."""
    varying = (
        (fused, _pattern(fused, [values[s] for s in slots])) for fused, slots in of_many_angles
    )
    return tuple(dict.fromkeys([*fixed, *varying]))


class ConstrainedBlock:
    """Raises `Unfit` if the block is not of this form, whatever its angles.

    Args:
        wires: The block's wires.
        elements: The whole circuit.
        wanted: The slots whose derivatives are wanted.

    Attributes:
        taken: The positions in `elements` of all that touch the block's wires.
        phases: Those of them that are phases and do not prepare it, by their new positions.
        layers: Each run of rotations with no phases between, by its position.
        is_wide: Whether it has a gate that is too wide for a matrix.
    """

    def __init__(
        self, wires: tuple[int, ...], elements: Sequence[Element], wanted: Collection[int]
    ) -> None:
        self.width = len(wires)
        self._place = {wire: place for place, wire in enumerate(reversed(wires))}
        own = {i: e for i, e in enumerate(elements) if not self._place.keys().isdisjoint(e.wires)}
        written = own
        self.is_wide = any(
            isinstance(e, Gate) and isinstance(e.action, PairRotation) for e in own.values()
        )
        try:
            end = self._end_of_preparation(own, wanted)
        except Unfit:
            varying = (
                p for p, e in own.items() if e.slot in wanted or (e.slot and isinstance(e, Phases))
            )
            own = without_frames(own, set(wires), min(varying, default=0))
            end = self._end_of_preparation(own, wanted)
        self._preparation = [
            self._local(as_gate(e) if isinstance(e, Phases) else e)
            for position, e in own.items()
            if position < end
        ]
        mixing = {position: e for position, e in own.items() if position >= end}
        self.layers = self._fuse(mixing)
        self.phases = {position: e for position, e in mixing.items() if isinstance(e, Phases)}
        if all(self._place.keys() >= set(phases.wires) for phases in self.phases.values()):
            self._gather_layers(mixing)
        self.taken = written.keys()
        rotations = dict.fromkeys(
            (r.fused, r.slots) for layer in self.layers.values() for r in layer
        )
        # With one angle, which pairs turn does not depend on it.
        single = [(fused, (1.0,)) for fused, slots in rotations if len(slots) == 1]
        of_many_angles = [(fused, slots) for fused, slots in rotations if len(slots) > 1]
        # One call of a QNode asks three times about the same angles.
        self._moves_at = lru_cache(maxsize=1)(partial(_moves_at, single, of_many_angles))

    def _local(self, gate: Gate) -> Gate:
        return gate._replace(wires=tuple(self._place[wire] for wire in gate.wires))

    def _fuse(self, own: dict[int, Element]) -> dict[int, list[Rotation]]:
        """The runs of rotations. Anything else ends a run."""
        runs: dict[int, list[list[int]]] = {}
        run: list[list[int]] = []
        # The last group of the run on each wire, and for each kind of pair.
        on_wire: dict[int, int] = {}
        of_kind: dict[tuple[int, bool], int] = {}
        for position, element in own.items():
            if not (pairs := pairs_of(element)):
                run, on_wire, of_kind = [], {}, {}
                continue
            if not run:
                runs[position] = run
            kind = mask(element.wires, pairs.flip), pairs.about_y
            group = of_kind.get(kind, -1)
            # A gate may join a group only if no later group has touched its wires.
            if group < 0 or any(on_wire.get(wire, -1) > group for wire in element.wires):
                group = of_kind[kind] = len(run)
                run.append([])
            run[group].append(position)
            on_wire.update(dict.fromkeys(element.wires, group))
        return {start: [self._rotation(own, group) for group in run] for start, run in runs.items()}

    def _gather_layers(self, mixing: dict[int, Element]) -> None:
        """Move rotations and phases past those on other wires, if that halves the layers.

        A Trotter step of XX + YY + ZZ, written bond by bond, would have a layer for each bond.
        """
        # Rotations go in even stages and phases in odd ones, each as early as its wires allow.
        runs: dict[int, list[Rotation]] = defaultdict(list)
        sums: dict[int, list[Phases]] = defaultdict(list)
        reached = dict.fromkeys(self._place, 0)

        def earliest(wires: Collection[int], parity: int) -> int:
            stage = max((reached[wire] for wire in wires), default=0)
            stage += (stage + parity) % 2
            reached.update(dict.fromkeys(wires, stage))
            return stage

        for position in mixing:
            if phases := self.phases.get(position):
                sums[earliest(phases.wires, 1)].append(phases)
            for rotation in self.layers.get(position, ()):
                wires = {wire for each in rotation.positions for wire in mixing[each].wires}
                runs[earliest(wires, 0)].append(rotation)
        if 2 * len(runs) <= len(self.layers):
            self.layers, self.phases, free = {}, {}, iter(mixing)
            for stage in sorted([*runs, *sums]):
                if stage in runs:
                    self.layers[next(free)] = runs[stage]
                else:
                    self.phases |= {next(free): phases for phases in sums[stage]}

    def _rotation(self, own: dict[int, Element], positions: list[int]) -> Rotation:
        terms: list[tuple[int, int, int]] = []
        weights: list[float] = []
        angles: list[int] = []
        slots: dict[int, int] = {}
        for position in positions:
            gate, pairs = own[position], pairs_of(own[position])
            assert isinstance(gate, Gate) and pairs
            places = [self._place[wire] for wire in gate.wires]
            controls = mask(places, pairs.controls), mask(places, pairs.control_values)
            terms += [(mask(places, word), *controls) for word in pairs.words]
            weights += [gate.factor * weight for weight in pairs.weights]
            angles += [slots.setdefault(gate.slot, len(slots))] * len(pairs.words)
            kind = mask(places, pairs.flip), pairs.about_y
        fused = subspace.fused(*kind, tuple(terms), tuple(weights), tuple(angles))
        return Rotation(fused, tuple(slots), positions)

    def _end_of_preparation(self, own: dict[int, Element], wanted: Collection[int]) -> int:
        """The position after the last gate that cannot be part of the mixers."""
        rotations = [rotation for run in self._fuse(own).values() for rotation in run]
        mixing = {p: r.fused for r in rotations if r.fused.may_rest for p in r.positions}
        gates = [position for position, element in own.items() if isinstance(element, Gate)]
        end = max((position + 1 for position in gates if position not in mixing), default=0)
        if not any(position >= end for position in mixing):
            raise Unfit("gates that are not diagonal join wires that have no constrained mixer")
        coupled = False
        for position, element in own.items():
            phases, hop = (
                isinstance(element, Phases),
                position in mixing and mixing[position].is_hop,
            )
            small = len(element.wires) <= MOST_WIRES and self._place.keys() >= set(element.wires)
            coupled |= phases and len(element.wires) > 1
            # Following amplitudes is slow, and pays only for what is the same on every call.
            fixed = element.slot not in wanted and (small if phases else not (hop and coupled))
            if position < end and not fixed:
                raise Unfit("gates that keep no constraint join too many wires")
            if position >= end:
                # Under an XY mixer, a controlled rotation that comes first is still preparing.
                controlled = not phases and mixing[position].flip.bit_count() == 1
                if not (controlled and fixed and rotations[-1].fused.is_hop):
                    break
                end = position + 1
        return end

    def subspace(self, values: list[float]) -> Subspace:
        """The states that the block reaches at these angles."""
        gates = tuple(
            [(action, wires, factor * values[s]) for action, wires, s, factor in self._preparation]
        )
        found = subspace.reach(self.width, gates, self._moves_at(tuple(values)))
        if isinstance(found, str):
            raise Unfit(found)
        return found


class Mixing(NamedTuple):
    """One layer's rotations on a constrained block, and the slots of their angles, end to end."""

    rotations: tuple[Fused, ...]
    slots: np.ndarray

    @classmethod
    def of(cls, rotations: Sequence[Rotation]) -> Mixing:
        slots = np.array([slot for rotation in rotations for slot in rotation.slots], dtype=np.intp)
        return cls(tuple(rotation.fused for rotation in rotations), slots)
