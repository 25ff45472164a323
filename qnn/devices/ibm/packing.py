"""Lay a batch of tapes side by side on a chip, and deal the shots back to each tape.

A *pub* is what IBM's Sampler takes: one circuit, rows of angles and a number of shots. Ours holds
several small circuits on disjoint qubits, since a shot costs the same however many qubits it uses.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qnn.devices.ibm import results
from qnn.devices.ibm.circuits import MID_MEASURE, FlatTape, Shape, Transpiled, empty_circuit
from qnn.devices.ibm.gates import NamedGate
from qnn.devices.ibm.placement import Chip, Placement

CALIBRATION_SHOTS = 2048
# What loading a row of angles is taken to cost, in shots. It keeps rows from being cut very fine.
_SHOTS_A_ROW = 4
# Angles that agree to this many decimals count as equal.
_DECIMALS = 9
_TURN = NamedGate("RX", (0,), (0,))
# Load one bit and read it, by each kind of measurement.
_READOUT_SHAPES = {
    "measure": Shape(1, (_TURN,), (0,)),
    MID_MEASURE: Shape(1, (_TURN, NamedGate("Measure", (0,))), ()),
}


class Pub(NamedTuple):
    """Circuits on disjoint qubits, to be run together `shots` times for each row of `angles`.

    The columns of `angles`, and the bits of a shot, are those of each placement in turn.
    `calibrates` marks a pub that measures readout errors.
    """

    placements: tuple[Placement, ...]
    angles: np.ndarray
    shots: int
    calibrates: bool = False

    def parts(self) -> Iterator[tuple[Placement, np.ndarray]]:
        """Each placement, with its own columns of angles."""
        widths = [len(each.circuit.angle_columns) for each in self.placements]
        return zip(self.placements, _cut_columns(self.angles, widths), strict=True)

    def split_bits(self, bits: np.ndarray) -> list[np.ndarray]:
        """Each placement's own columns of `bits`."""
        return _cut_columns(bits, [each.circuit.shape.n_bits for each in self.placements])


def _cut_columns(array: np.ndarray, widths: list[int]) -> list[np.ndarray]:
    return [array[..., start:stop] for start, stop in pairwise(accumulate(widths, initial=0))]


@lru_cache(maxsize=64)
def assemble(placements: tuple[Placement, ...], n_qubits: int) -> QuantumCircuit:
    """A pub's one circuit, on the physical qubits of a chip of `n_qubits`."""
    whole = empty_circuit(n_qubits, sum(each.circuit.shape.n_bits for each in placements))
    n_angles = sum(len(each.circuit.angle_columns) for each in placements)
    angles, columns = iter(ParameterVector("p", n_angles)), iter(whole.clbits[::-1])
    for transpiled, qubits in placements:
        part = transpiled.circuit
        part = part.assign_parameters([next(angles) for _ in part.parameters])
        bits = [next(columns) for _ in part.clbits][::-1]
        whole.compose(part, list(qubits), bits, inplace=True)
    return whole


class _Queue:
    """All the rows of a batch that share one transpiled circuit.

    A row that wants more shots than the job takes is there several times. Rows with the same
    *bundle* number must run on the same qubits.

    Attributes:
        spans: Where each tape's rows lie among `angles`.
        seats: Each placement that the rows were given, with those rows.
    """

    def __init__(self, circuit: Transpiled, tapes: list[FlatTape], shots: int) -> None:
        self.circuit = circuit
        repeats = [math.ceil(tape.shots / shots) for tape in tapes]
        rows = [np.repeat(tape.angles, n, axis=0) for tape, n in zip(tapes, repeats, strict=True)]
        self.angles = np.concatenate(rows)[:, circuit.angle_columns]
        ends = pairwise(accumulate(map(len, rows), initial=0))
        self.spans = {tape: slice(*span) for tape, span in zip(tapes, ends, strict=True)}
        self._bundles = np.concatenate(list(map(np.repeat, _bundles(tapes), repeats, strict=True)))
        sizes = np.bincount(self._bundles)
        self._starts, self._longest = np.cumsum(sizes) - sizes, int(sizes.max())
        self.seats: list[tuple[Placement, np.ndarray]] = []

    def length(self, n_places: int) -> int:
        """About how many rows the busiest of `n_places` places would run."""
        return max(math.ceil(len(self.angles) / n_places), self._longest)

    def take_seats(self, placements: list[Placement]) -> None:
        """Share the rows among as few of the placements, which come best first, as is as quick."""
        places = self._spread(len(placements))
        length = np.bincount(places).max()
        fewer = self._spread(math.ceil(len(self.angles) / length))
        if np.bincount(fewer).max() <= length:
            places = fewer
        self.seats = [(placements[p], np.flatnonzero(places == p)) for p in np.unique(places)]

    def _spread(self, n_places: int) -> np.ndarray:
        return (self._starts * n_places // len(self.angles))[self._bundles]


def _bundles(tapes: list[FlatTape]) -> list[np.ndarray]:
    """Number each tape's rows so that the shifts of one angle get the same number.

    A gradient is a difference of shifted circuits. Run on different qubits, they would also differ
    by those qubits' errors.
    """
    alike = defaultdict(list)
    for tape in tapes:
        alike[tape.tape.batch_size, tuple(map(hash, tape.tape.measurements))].append(tape)
    numbers: dict[FlatTape, np.ndarray] = {}
    used = 0
    for (batch_size, _), group in alike.items():
        if batch_size is None:
            runs = _runs_of_shifts(np.concatenate([tape.angles for tape in group]))
            numbers.update(zip(group, used + runs[:, None], strict=True))
            used += runs[-1] + 1
        else:
            numbers.update(dict.fromkeys(group, used + np.arange(batch_size)))
            used += batch_size
    return [numbers[tape] for tape in tapes]


def _runs_of_shifts(angles: np.ndarray) -> np.ndarray:
    """Number the rows, giving one number to neighbours that look like θ + s and θ − s.

    Such neighbours differ in one angle, or have the same midpoint θ as other neighbours have.
    """
    first, second = angles[:-1], angles[1:]
    differences = np.count_nonzero(np.round(first - second, _DECIMALS), axis=1)
    joined = differences > 0
    # Up to three rows may be all of one gradient: θ and a single pair.
    if len(angles) > 3 and joined.any():
        sums = np.round(first + second, _DECIMALS)
        _, which, counts = np.unique(sums, axis=0, return_inverse=True, return_counts=True)
        joined &= (differences == 1) | (counts[which.ravel()] > 1)
    return np.cumsum([0, *~joined])


def _fill_chip(queues: list[_Queue], chip: Chip) -> dict[_Queue, list[Placement]]:
    """Places for as many queues as fit, each next one going to the queue that is then longest."""
    taken = np.zeros(chip.target.num_qubits, dtype=bool)
    places: dict[_Queue, list[Placement]] = {queue: [] for queue in queues}
    lengths = {queue: queue.length(1) for queue in queues}
    while lengths:
        queue = max(lengths, key=lambda each: (lengths[each], not places[each]))
        placement = chip.place(queue.circuit, taken)
        if placement is not None:
            places[queue].append(placement)
            taken[list(placement.qubits)] = True
            lengths[queue] = queue.length(len(places[queue]))
        if placement is None or lengths[queue] == queue.length(len(queue.angles)):
            del lengths[queue]
    return {queue: placements for queue, placements in places.items() if placements}


class Packing:
    """The pubs of one batch of tapes.

    Args:
        tapes: The batch.
        transpile: Gives a shape's circuit.
        chip: None gives each shape a pub of its own, on the transpiler's qubits.
        billed_shots: What IBM runs for a row that asks for this many shots.
        mitigate: Whether to measure the readout errors of every qubit that is read, and undo them.

    Attributes:
        circuits: The transpiled circuit of each shape.
        pubs: All have the same shots, as IBM requires of one job.
        n_circuits: The tapes' rows, and two for each pub that measures readout errors.
    """

    def __init__(
        self,
        tapes: Sequence[FlatTape],
        transpile: Callable[[Shape], Transpiled],
        chip: Chip | None,
        billed_shots: Callable[[int], int],
        mitigate: bool,
    ) -> None:
        self.tapes = tapes
        by_shape = defaultdict(list)
        for tape in tapes:
            if len(tape.angles):
                by_shape[tape.shape].append(tape)
        self._shots = _common_shots(tapes, billed_shots)
        self._queues: list[_Queue] = []
        self.pubs: list[Pub] = []
        self.circuits = {shape: transpile(shape) for shape in by_shape}
        waiting = [_Queue(self.circuits[s], some, self._shots) for s, some in by_shape.items()]
        while waiting:
            first = waiting[0].circuit
            alone = {waiting[0]: [Placement(first, first.qubits)]}
            self._add_pub(alone if chip is None else _fill_chip(waiting, chip))
            waiting = [queue for queue in waiting if not queue.seats]
        self._calibrations = self._readout_pubs(transpile) if mitigate else {}
        self.pubs += self._calibrations.values()
        self.n_circuits = sum(len(tape.angles) for tape in tapes) + 2 * len(self._calibrations)

    def _add_pub(self, places: dict[_Queue, list[Placement]]) -> None:
        for queue, placements in places.items():
            queue.take_seats(placements)
        self._queues += places
        seats = [(queue, *seat) for queue in places for seat in queue.seats]
        length = max(len(rows) for _, _, rows in seats)
        # A place with fewer rows than the busiest runs some again, and those shots are dropped.
        angles = np.hstack([queue.angles[np.resize(rows, length)] for queue, _, rows in seats])
        self.pubs.append(Pub(tuple(placement for _, placement, _ in seats), angles, self._shots))

    def _readout_pubs(self, transpile: Callable[[Shape], Transpiled]) -> dict[str, Pub]:
        """For each kind of measurement, a pub that reads 0s and then 1s on all its qubits."""
        readers = {reader for pub in self.pubs for p in pub.placements for reader in _readers(p)}
        shots = max([CALIBRATION_SHOTS, *(tape.shots for tape in self.tapes)])
        turns = np.repeat([[0.0], [np.pi]], math.ceil(shots / self._shots), axis=0)
        pubs = {}
        for name in sorted({name for name, _ in readers}):
            circuit = transpile(_READOUT_SHAPES[name])
            placements = [Placement(circuit, (q,)) for kind, q in sorted(readers) if kind == name]
            angles = np.tile(turns, len(placements))
            pubs[name] = Pub(tuple(placements), angles, self._shots, calibrates=True)
        return pubs

    def results(self, bits: Sequence[np.ndarray]) -> tuple[Any, ...]:
        """Each tape's result, from each pub's bits, of shape (rows, shots, bits)."""
        pairs = zip(self.pubs, bits, strict=True)
        parts = iter([part for pub, own in pairs for part in pub.split_bits(own)])
        inverses = self._inverse_confusions(bits[len(bits) - len(self._calibrations) :])
        found = {}
        for queue in self._queues:
            n_bits = queue.circuit.shape.n_bits
            drawn = np.empty((len(queue.angles), self._shots, n_bits), dtype=np.uint8)
            corrections = np.empty((len(queue.angles), n_bits, 2, 2)) if inverses else None
            for placement, rows in queue.seats:
                drawn[rows] = next(parts)[: len(rows)]
                if corrections is not None:
                    corrections[rows] = [inverses[reader] for reader in _readers(placement)]
            for tape, span in queue.spans.items():
                own = drawn[span].reshape(len(tape.angles), -1, n_bits)
                repeats = own.shape[1] // self._shots
                undo = None if corrections is None else corrections[span][::repeats]
                found[tape] = results.of_tape(tape, own[:, : tape.shots], undo)
        return tuple(found[t] if t in found else results.of_no_rows(t) for t in self.tapes)

    def _inverse_confusions(self, bits: Sequence[np.ndarray]) -> dict[tuple[str, int], np.ndarray]:
        inverses: dict[tuple[str, int], np.ndarray] = {}
        for pub, own in zip(self._calibrations.values(), bits, strict=True):
            zeros, ones = own.reshape(2, -1, len(pub.placements))
            readers = [_readers(placement)[0] for placement in pub.placements]
            inverses.update(zip(readers, results.inverse_confusions(zeros, ones), strict=True))
        return inverses


def _readers(placement: Placement) -> list[tuple[str, int]]:
    """The measurement and the physical qubit behind each bit of a shot."""
    return [(name, placement.qubits[qubit]) for name, qubit in placement.circuit.readers]


def _common_shots(tapes: Sequence[FlatTape], billed_shots: Callable[[int], int]) -> int:
    """The one number of shots that serves every tape most cheaply."""
    rows: dict[int, int] = defaultdict(int)
    for tape in tapes:
        rows[tape.shots] += len(tape.angles)

    def cost(shots: int) -> int:
        repeated = sum(n * math.ceil(wanted / shots) for wanted, n in rows.items())
        return repeated * (billed_shots(shots) + _SHOTS_A_ROW)

    return min(sorted({*rows, math.gcd(*rows)}), key=cost) if rows else 1
